void _memset_pattern16(void){} void memset_pattern16(void){}
