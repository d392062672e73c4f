#include "abi.h"

const char* const tutti::nccl::backend = TUTTI_NCCL_BACKEND;
