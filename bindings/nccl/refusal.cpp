// The rest of what NCCL, up to version 2.32, and RCCL export. These exist so that programs which name them load, and
// read no argument but a collective's communicator.
#include "group_call.h"

namespace tutti::nccl {
namespace {

constexpr const char* use_shrink = "Use ncclCommShrink with NCCL_SHRINK_ABORT, or ncclCommAbort.";
constexpr const char* use_plain_call = "Use the collective without a config.";
constexpr const char* use_send = "Use ncclSend and ncclRecv.";
constexpr const char* use_secure_network = "It encrypts nothing, so use a network that does.";
constexpr const char* use_settings = "Its settings are the TUTTI_* environment variables.";
constexpr const char* use_algo = "TUTTI_ALGO chooses among its own algorithms.";
constexpr const char* use_host_api = "It has no device API, so call collectives from the host.";

void fail_as_absent(const char* remedy) {
  fail(Result::invalid_usage, "Tutti does not offer this function. {}", remedy);
}

Result refuse(const char* function, const char* remedy) noexcept {
  return guarded(function, [&] { fail_as_absent(remedy); });
}

// Other ranks may make the plain call in its place.
Result refuse_collective(const char* function, Handle comm, const char* remedy) noexcept {
  const Claim claim(comm, Traffic::collective);
  return groupable(function, [&] { fail_as_absent(remedy); });
}

}  // namespace

struct Team {
  int size;
  int rank;
  int stride;
};
constexpr Team empty_team{0, -1, 1};

#define NCCL_REFUSAL(name, remedy) \
  NCCL_FUNCTION(Result, name) { return refuse(#name, remedy); }

// Further arguments are the types between the count and the communicator, where `int` is a root.
#define NCCL_COLLECTIVE_REFUSAL(name, remedy, ...)                                    \
  NCCL_FUNCTION(Result, name, const void*, void*, size_t, __VA_ARGS__, Handle comm) { \
    return refuse_collective(#name, comm, remedy);                                    \
  }

// For those that return no result code.
#define NCCL_REFUSAL_GIVING(name, Return, value, remedy) \
  NCCL_FUNCTION(Return, name) {                          \
    refuse(#name, remedy);                               \
    return value;                                        \
  }

NCCL_REFUSAL(ncclCommRevoke, use_shrink)
NCCL_REFUSAL(ncclPutSignal, use_send)
NCCL_REFUSAL(ncclSignal, use_send)
NCCL_REFUSAL(ncclWaitSignal, use_send)
NCCL_REFUSAL(ncclSetEncryption, use_secure_network)

NCCL_COLLECTIVE_REFUSAL(ncclAllGatherConfig, use_plain_call, DataType)
NCCL_COLLECTIVE_REFUSAL(ncclAllReduceConfig, use_plain_call, DataType, RedOp)
NCCL_COLLECTIVE_REFUSAL(ncclAlltoAllConfig, use_plain_call, DataType)
NCCL_COLLECTIVE_REFUSAL(ncclBroadcastConfig, use_plain_call, DataType, int)
NCCL_COLLECTIVE_REFUSAL(ncclGatherConfig, use_plain_call, DataType, int)
NCCL_COLLECTIVE_REFUSAL(ncclReduceConfig, use_plain_call, DataType, RedOp, int)
NCCL_COLLECTIVE_REFUSAL(ncclReduceScatterConfig, use_plain_call, DataType, RedOp)
NCCL_COLLECTIVE_REFUSAL(ncclScatterConfig, use_plain_call, DataType, int)

NCCL_REFUSAL(ncclParamBind, use_settings)
NCCL_REFUSAL(ncclParamGet, use_settings)
NCCL_REFUSAL(ncclParamGetAllParameterKeys, use_settings)
NCCL_REFUSAL(ncclParamGetParameter, use_settings)
NCCL_REFUSAL(ncclParamGetStr, use_settings)
NCCL_REFUSAL(ncclParamGetI8, use_settings)
NCCL_REFUSAL(ncclParamGetI16, use_settings)
NCCL_REFUSAL(ncclParamGetI32, use_settings)
NCCL_REFUSAL(ncclParamGetI64, use_settings)
NCCL_REFUSAL(ncclParamGetU8, use_settings)
NCCL_REFUSAL(ncclParamGetU16, use_settings)
NCCL_REFUSAL(ncclParamGetU32, use_settings)
NCCL_REFUSAL(ncclParamGetU64, use_settings)
NCCL_REFUSAL_GIVING(ncclParamDumpAll, void, void(), use_settings)

NCCL_REFUSAL(ncclCommQueryProperties, use_host_api)
NCCL_REFUSAL(ncclDevCommCreate, use_host_api)
NCCL_REFUSAL(ncclDevCommDestroy, use_host_api)
NCCL_REFUSAL(ncclGetCftDeviceLeInfo, use_host_api)
NCCL_REFUSAL(ncclGetLsaDevicePointer, use_host_api)
NCCL_REFUSAL(ncclGetLsaMultimemDevicePointer, use_host_api)
NCCL_REFUSAL(ncclGetMultimemDeviceLeInfo, use_host_api)
NCCL_REFUSAL(ncclGetMultimemDevicePointer, use_host_api)
NCCL_REFUSAL(ncclGetPeerDeviceLeInfo, use_host_api)
NCCL_REFUSAL(ncclGetPeerDevicePointer, use_host_api)
NCCL_REFUSAL(ncclGinBarrierCreateRequirement, use_host_api)
NCCL_REFUSAL(ncclGinInboxA2ACreateRequirement, use_host_api)
NCCL_REFUSAL(ncclGinOutboxCreateRequirement, use_host_api)
NCCL_REFUSAL(ncclLLA2ACreateRequirement, use_host_api)
NCCL_REFUSAL(ncclLsaBarrierCreateRequirement, use_host_api)
NCCL_REFUSAL_GIVING(ncclLLA2ACalcSlots, int, -1, use_host_api)
NCCL_REFUSAL_GIVING(ncclTeamRankToLsa, int, -1, use_host_api)
NCCL_REFUSAL_GIVING(ncclTeamRankToWorld, int, -1, use_host_api)
NCCL_REFUSAL_GIVING(ncclTeamCft, Team, empty_team, use_host_api)
NCCL_REFUSAL_GIVING(ncclTeamCftMultimem, Team, empty_team, use_host_api)
NCCL_REFUSAL_GIVING(ncclTeamLsa, Team, empty_team, use_host_api)
NCCL_REFUSAL_GIVING(ncclTeamRail, Team, empty_team, use_host_api)
NCCL_REFUSAL_GIVING(ncclTeamWorld, Team, empty_team, use_host_api)

NCCL_COLLECTIVE_REFUSAL(ncclAllReduceWithBias, "Add the bias after ncclAllReduce.", DataType, RedOp)
NCCL_REFUSAL(ncclCommInitRankMulti, "Use ncclCommInitRank, which lets ranks share a GPU.")
NCCL_REFUSAL(mscclLoadAlgo, use_algo)
NCCL_REFUSAL(mscclRunAlgo, use_algo)
NCCL_REFUSAL(mscclUnloadAlgo, use_algo)

}  // namespace tutti::nccl
