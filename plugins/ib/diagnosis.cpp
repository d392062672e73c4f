#include "diagnosis.h"

#include <sys/resource.h>

namespace tutti::ib {
namespace {

// Empty where there is no limit.
std::string locked_memory_advice() {
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return "";
  return ". This process may lock only " + std::to_string(limit.rlim_cur / 1024) +
         " KiB in all. Set `ulimit -l unlimited` where the ranks are started (Docker: --ulimit memlock=-1; systemd: "
         "LimitMEMLOCK=infinity)";
}

const char* likely_cause(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_RETRY_EXC_ERR:
      return "The peer has died, or the network drops packets between these ports. If it lives, check the cables, "
             "TUTTI_IB_HCA and TUTTI_IB_GID_INDEX, or raise TUTTI_IB_TIMEOUT";
    case IBV_WC_LOC_PROT_ERR:
      return "A buffer on this rank was freed while in use, or lies outside its registration";
    case IBV_WC_REM_ACCESS_ERR:
    case IBV_WC_REM_OP_ERR:
      return "The peer's buffer was freed while in use, or its adapter may not reach it. For GPU memory, check the "
             "IOMMU and PCI ACS";
    case IBV_WC_REM_INV_REQ_ERR:
      return "The two sides disagree about the connection. Check the MTU along the path, or lower TUTTI_IB_MTU";
    case IBV_WC_WR_FLUSH_ERR:
      return "The adapter has stopped the queue pair, usually after a fault that the peer reports";
    default:
      return "The adapter or its driver may be at fault; see dmesg";
  }
}

}  // namespace

std::string explain_errno(int error) {
  std::string text = plugin::errno_text(error);
  switch (error) {
    case ENOMEM:
      return text + locked_memory_advice();
    case EMFILE:
      return text + ". Raise `ulimit -n`";
    case EACCES:
    case ENOENT:
      return text + ". Check that /dev/infiniband is there and open to this user";
    case ETIMEDOUT:
    case ENETUNREACH:
    case EHOSTUNREACH:
      return text +
             ". No route joins the two addresses; choose others with TUTTI_IB_HCA or TUTTI_IB_GID_INDEX, or keep to "
             "one rail with TUTTI_CROSS_NIC=0";
    default:
      return text;
  }
}

std::string explain_registration(int error, size_t bytes) {
  const std::string text = "cannot register " + std::to_string(bytes) + " bytes: " + explain_errno(error);
  if (error == EFAULT) return text + ". The buffer is unmapped, read-only or of a kind that cannot be pinned";
  return error == EPERM ? text + locked_memory_advice() : text;
}

std::string explain_completion(ibv_wc_status status) {
  return std::string(ibv_wc_status_str(status)) + ". " + likely_cause(status);
}

std::string explain_event(ibv_event_type event) {
  const char* cause = likely_cause(event == IBV_EVENT_QP_REQ_ERR ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_GENERAL_ERR);
  if (event == IBV_EVENT_QP_ACCESS_ERR) {
    cause = "The peer wrote to a buffer on this rank that was freed, or that the adapter may not reach";
  }
  return std::string("the adapter reports \"") + ibv_event_type_str(event) + "\". " + cause;
}

}  // namespace tutti::ib
