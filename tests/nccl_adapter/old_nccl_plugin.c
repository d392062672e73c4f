/* A library whose only table is of an NCCL version that is too old. */
__attribute__((visibility("default"))) const void* const ncclNetPlugin_v7[20] = {0};
