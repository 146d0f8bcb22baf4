/* The one function of bcryptprimitives.dll that Rust's programs need, and that wine 8 lacks. */
#include <windows.h>
/* After the first, on which it depends. */
#include <bcrypt.h>

__declspec(dllexport) BOOL ProcessPrng(BYTE *data, SIZE_T size) {
  return !BCryptGenRandom(NULL, data, (ULONG)size, BCRYPT_USE_SYSTEM_PREFERRED_RNG);
}
