/* NCCL's network ABI of version VERSION, as a plugin's author sees it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifndef VERSION
#define VERSION 12
#endif

#if VERSION >= 9
#define SINCE_9(...) __VA_ARGS__
typedef size_t Size;
#else
#define SINCE_9(...)
typedef int Size;
#endif

#if VERSION >= 10
#define SINCE_10(...) __VA_ARGS__
#else
#define SINCE_10(...)
#endif

#if VERSION == 10
#define ONLY_10(...) __VA_ARGS__
#else
#define ONLY_10(...)
#endif

#if VERSION >= 11
#define SINCE_11(...) __VA_ARGS__
#else
#define SINCE_11(...)
#endif

#define EXPORTED __attribute__((visibility("default")))
#define PASTE(left, right) left##right
#define TABLE(version) PASTE(ncclNetPlugin_v, version)
#define COLLNET_TABLE(version) PASTE(ncclCollNetPlugin_v, version)

typedef void (*Logger)(int level, unsigned long flags, const char* file, int line, const char* format, ...);
typedef int (*Profiler)(void** event, int type, void* parent, int64_t plugin_id, void* data);
typedef struct {
  int traffic_class;
} Config;

typedef struct {
  char *name, *pci_path;
  uint64_t guid;
  int pointer_kinds, registration_is_global;
#if VERSION >= 9
  int force_flush;
#endif
  int speed, port;
  float latency;
  int max_comms, max_receives, device_type, device_version;
#if VERSION >= 9
  struct {
    int count, devices[VERSION >= 12 ? 8 : 4];
  } merged;
  size_t max_p2p_bytes, max_collective_bytes;
#endif
#if VERSION >= 11
  int max_multi_request_size;
#endif
#if VERSION >= 12
  int16_t rail, plane;
#endif
} Properties;

typedef struct {
  const char* name;
  int (*init)(SINCE_11(void**, uint64_t, Config*, ) Logger SINCE_10(, Profiler));
  int (*devices)(int*);
  int (*get_properties)(int, Properties*);
  int (*listen)(SINCE_11(void*, ) int, void*, void**);
  int (*connect)(SINCE_11(void*, ) int, ONLY_10(Config*, ) void*, void**, void**);
  int (*accept)(void*, void**, void**);
  int (*reg_mr)(void*, void*, size_t, int, void**);
  int (*reg_mr_dmabuf)(void*, void*, size_t, int, uint64_t, int, void**);
  int (*dereg_mr)(void*, void*);
  int (*isend)(void*, void*, Size, int, void*, SINCE_10(void*, ) void**);
  int (*irecv)(void*, int, void**, Size*, int*, void**, SINCE_10(void**, ) void**);
  int (*iflush)(void*, int, void**, int*, void**, void**);
  int (*test)(void*, int*, int*);
  int (*close_send)(void*);
  int (*close_recv)(void*);
  int (*close_listen)(void*);
  void *get_device_mr, *irecv_consumed;
#if VERSION >= 9
  void* make_virtual_device;
#endif
#if VERSION >= 11
  int (*finalize)(void*);
  void* set_attributes;
#endif
} Net;

typedef struct {
  const char* name;
  int (*init)(SINCE_11(void**, uint64_t, ) Logger);
  int (*devices)(int*);
  int (*get_properties)(int, Properties*);
  int (*listen)(SINCE_11(void*, ) int, void*, void**);
  int (*connect)(void**, int, int, void*, void**);
  int (*reduce_support)(int, int, int*);
  int (*reg_mr)(void*, void*, size_t, int, void**);
  int (*reg_mr_dmabuf)(void*, void*, size_t, int, uint64_t, int, void**);
  int (*dereg_mr)(void*, void*);
  int (*iallreduce)(void*, void*, void*, Size, int, int, void*, void*, void**);
  void *iallgather, *ireducescatter;
  int (*iflush)(void*, void*, int, void*, void**);
  int (*test)(void*, int*, int*);
  int (*close_coll)(void*);
  int (*close_listen)(void*);
#if VERSION >= 9
  void* make_virtual_device;
#endif
#if VERSION >= 11
  int (*finalize)(void*);
#endif
} CollNet;
