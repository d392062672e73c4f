/* A plugin that misbehaves as the name of its file says, so that copies of one file serve every case. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <tutti/net.h>
#include <unistd.h>

const tutti_net_v1_t tutti_net_v1 = {.abi_version = TUTTI_NET_ABI_VERSION + 1};

__attribute__((constructor)) static void misbehave(void) {
  static const char anchor;
  Dl_info library;
  dladdr(&anchor, &library);
  fputs("last words\n", stderr);
  if (strstr(library.dli_fname, "-crashes.so")) raise(SIGKILL);
  if (strstr(library.dli_fname, "-exits.so")) _exit(0);
  while (strstr(library.dli_fname, "-hangs.so")) pause();
}
