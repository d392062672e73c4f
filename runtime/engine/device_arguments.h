// What a GPU stream asks of a call beyond the usual checks. Both throw an argument error that names the call.
#pragma once

#include <span>

#include "device/device.h"
#include "engine/call.h"
#include "health/group_state.h"

namespace tutti {

void check_for_device(const device::Device& device, const Membership& group, const Call& call);
void check_for_device(const device::Device& device, const Membership& group, std::span<const tutti_transfer_t> batch);

}  // namespace tutti
