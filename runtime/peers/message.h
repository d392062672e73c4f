// What ranks tell each other outside the data path.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "support/descriptor.h"

namespace tutti {

enum class Topic : uint16_t {
  welcome,  // Between hosts, also an acknowledgement.
  lifeline_accepted,
  goodbye,
  shm_segment,
  shm_ring,
  shm_region,
  shm_region_freed,
  net_handle,
  net_refusal,
  group_failed,
  group_agreement,
  shrink,
  mail,
  gpu_route,
  gpu_view,
  gpu_position,
  // From here on: questions and remarks, which a rank that leaves does not wait to deliver.
  probe,
  inquiry,   // To a sentry, about a rank that refuses connections.
  obituary,  // The answer, once that rank has gone.
  net_question,
  shrink_remark,
  probe_answer,
  census_request,
  census_answer,
  warning,
  count,
};

// Whether the topic's handler may get a message again after it has run out of memory halfway.
constexpr bool can_be_handled_again(Topic topic) {
  return topic != Topic::group_agreement && topic != Topic::gpu_view && topic != Topic::gpu_route;
}

struct Message {
  Topic topic = Topic::goodbye;
  std::string body;
  Descriptor attachment;          // Only between ranks of one host.
  std::shared_ptr<void> receipt;  // Released once the message has left, or was dropped.
};

}  // namespace tutti
