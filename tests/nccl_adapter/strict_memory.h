/* What the two tables of a strict plugin share: rules, registrations and pretend GPU memory. */
#pragma once

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "strict_control.h"
#include "strict_nccl_abi.h"

EXPORTED extern StrictControl strict_control;

#define RULE(holds) ((holds) ? (void)0 : (fprintf(stderr, "NCCL's rule is broken: %s\n", #holds), abort()))
#define SETTING(name) __atomic_load_n(&strict_control.name, __ATOMIC_SEQ_CST)
#define COUNT(name, change) __atomic_add_fetch(&strict_control.name, change, __ATOMIC_SEQ_CST)

enum { OK = 0, SYSTEM_ERROR = 2, REMOTE_ERROR = 6, MOST_REQUESTS = 32, HOST = 1, CUDA = 2, DMABUF = 4 };
/* Device 0 needs NCCL's kernels, so only device 1 may be used. */
enum { PLAIN_DEVICE = 1 };

typedef struct {
  void* comm;
  char* data;
  size_t bytes;
  int kind;
} Registration;

static inline Registration* make_registration(void* comm, void* data, size_t bytes, int kind) {
  RULE(bytes > 0);
  Registration* registration = malloc(sizeof *registration);
  *registration = (Registration){comm, data, bytes, kind};
  COUNT(live_registrations, 1);
  return registration;
}

static inline Registration* register_address(void* comm, void* data, size_t bytes, int kind, long kinds) {
  RULE(kind == HOST || (kind == CUDA && (kinds & CUDA) != 0));
  kind == HOST ? COUNT(host_registrations, 1) : COUNT(device_registrations, 1);
  return make_registration(comm, data, bytes, kind);
}

/* NULL where the test makes it fail. Like verbs plugins, it takes the offset to be that of the address's page. */
static inline Registration* register_dmabuf(void* comm, char* data, size_t bytes, int kind, uint64_t offset, int fd,
                                            long kinds) {
  RULE(kind == CUDA && (kinds & DMABUF) != 0 && fcntl(fd, F_GETFD) >= 0);
  if (SETTING(fails_dmabuf)) return NULL;
  const uintptr_t page = (uintptr_t)data - (uintptr_t)data % (uintptr_t)getpagesize();
  __atomic_store_n(&strict_control.dmabuf_start, (long)(page - offset), __ATOMIC_SEQ_CST);
  COUNT(dmabuf_registrations, 1);
  return make_registration(comm, data, bytes, kind);
}

static inline void free_registration(void* comm, Registration* registration) {
  RULE(registration->comm == comm);
  COUNT(live_registrations, -1);
  free(registration);
}

static inline void require_cover(const Registration* registration, const void* comm, const char* data, size_t bytes) {
  RULE(registration != NULL && registration->comm == comm);
  RULE(data >= registration->data && data + bytes <= registration->data + registration->bytes);
}

static inline char* source_of(const Registration* registration, char* data) {
  return registration->kind == CUDA ? data + SETTING(device_stride) : data;
}

static inline char* landing_of(const Registration* registration, char* data) {
  return registration->kind == CUDA ? data + 2 * SETTING(device_stride) : data;
}

static inline void show_to_gpu(const Registration* registration, char* data, size_t bytes) {
  RULE(registration != NULL && registration->kind == CUDA);
  memcpy(source_of(registration, data), landing_of(registration, data), bytes);
  COUNT(flushes, 1);
}
