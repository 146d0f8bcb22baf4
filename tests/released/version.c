/* Prints the release of the libcyxla that is loaded. */
#include <cyxla.h>
#include <stdio.h>

int main(void) { return puts(cyxla_version()) < 0 || cyxla_abi_version() != CYXLA_ABI_VERSION; }
