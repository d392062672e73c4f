/* Stands for a program that brings its own NCCL, and with OWN_NCCL for that library. */
#include <stdio.h>

int ncclGetVersion(int* version);

#ifdef OWN_NCCL
int ncclGetVersion(int* version) {
  *version = 1;
  return 0;
}
#else
int main(void) {
  int version = 0;
  ncclGetVersion(&version);
  puts(version == 1 ? "its own NCCL" : "Tutti's NCCL");
  return 0;
}
#endif
