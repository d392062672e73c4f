// The functions of NVIDIA's driver that the CUDA module uses. They are looked up through the runtime, so the module
// loads where there is no driver. vendor::start fills them in.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include "device/module_table.h"

namespace tutti::device::vendor {

struct Driver {
  PFN_cuGetErrorString_v6000 error_string;
  PFN_cuDeviceGet_v2000 device;
  PFN_cuDeviceGetAttribute_v2000 device_attribute;
  PFN_cuDeviceGetUuid_v11040 device_uuid;
  PFN_cuDevicePrimaryCtxRetain_v7000 retain_context;
  PFN_cuCtxGetDevice_v2000 current_device;
  PFN_cuCtxPushCurrent_v4000 push_context;
  PFN_cuCtxPopCurrent_v4000 pop_context;
  PFN_cuPointerGetAttributes_v7000 pointer_attributes;
  PFN_cuMemGetAddressRange_v3020 address_range;
  PFN_cuMemGetHandleForAddressRange_v11070 export_range;
  PFN_cuMemGetAllocationGranularity_v10020 granularity;
  PFN_cuMemCreate_v10020 create_handle;
  PFN_cuMemRetainAllocationHandle_v11000 retain_handle;
  PFN_cuMemRelease_v10020 release_handle;
  PFN_cuMemGetAllocationPropertiesFromHandle_v10020 handle_properties;
  PFN_cuMemExportToShareableHandle_v10020 export_handle;
  PFN_cuMemImportFromShareableHandle_v10020 import_handle;
  PFN_cuMemAddressReserve_v10020 reserve_addresses;
  PFN_cuMemAddressFree_v10020 free_addresses;
  PFN_cuMemMap_v10020 map;
  PFN_cuMemUnmap_v10020 unmap;
  PFN_cuMemSetAccess_v10020 set_access;
};
inline Driver driver;

// Null for success.
inline const char* driver_problem(CUresult result) {
  if (result == CUDA_SUCCESS) return nullptr;
  const char* text = nullptr;
  return driver.error_string(result, &text) == CUDA_SUCCESS ? text : "the driver gave an unknown error";
}

bool has_attribute(int ordinal, CUdevice_attribute attribute);

// The driver describes virtual memory by its whole reservation. This narrows such a description to the physical
// allocation at the address, and leaves that of any other memory as it is.
void narrow_to_mapping(const void* address, Allocation* allocation);

}  // namespace tutti::device::vendor
