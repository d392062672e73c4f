#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "mock_cuda.h"

namespace tutti::test {
namespace {

using Kind = MockCuda::Kind;
using Handle = CUmemGenericAllocationHandle;
constexpr CUresult invalid = CUDA_ERROR_INVALID_VALUE;

std::byte* address_of(CUdeviceptr pointer) { return reinterpret_cast<std::byte*>(pointer); }

template <class Ranges>
typename Ranges::value_type* holding(Ranges& ranges, const std::byte* address) {
  for (auto& range : ranges) {
    if (address >= range.first && address < range.first + range.second.bytes) return &range;
  }
  return nullptr;
}

bool fails(const char* function) { return cuda.unsafe_call() != cudaSuccess || cuda.failing_function == function; }
bool is_granular(size_t number) { return number != 0 && number % MockCuda::granule_bytes == 0; }

CUresult pointer_attributes(unsigned count, CUpointer_attribute* names, void** values, CUdeviceptr pointer) {
  const auto* found = holding(cuda.blocks, address_of(pointer));
  const auto* mapping = holding(cuda.mappings, address_of(pointer));
  if (found == nullptr || (found->second.kind == Kind::reservation && mapping == nullptr)) return CUDA_SUCCESS;
  const auto& [base, block] = *found;
  const Handle handle = mapping != nullptr ? mapping->second.handle : 0;
  for (unsigned i = 0; i < count; ++i) {
    const auto tell = [&](CUpointer_attribute name, auto value) {
      if (names[i] == name) std::memcpy(values[i], &value, sizeof value);
    };
    tell(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, block.kind == Kind::pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    tell(CU_POINTER_ATTRIBUTE_IS_MANAGED, block.kind == Kind::managed);
    tell(CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, block.kind == Kind::plain);
    tell(CU_POINTER_ATTRIBUTE_DEVICE_POINTER, pointer);
    tell(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
         handle != 0 ? cuda.physicals.at(handle).properties.location.id : block.device);
    tell(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, base);
    tell(CU_POINTER_ATTRIBUTE_RANGE_SIZE, block.bytes);
    tell(CU_POINTER_ATTRIBUTE_BUFFER_ID, block.id);
    tell(CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID, handle);
  }
  return CUDA_SUCCESS;
}

CUresult address_range(CUdeviceptr* base, size_t* bytes, CUdeviceptr pointer) {
  const auto* mapping = holding(cuda.mappings, address_of(pointer));
  if (mapping == nullptr) return CUDA_ERROR_NOT_FOUND;
  if (base != nullptr) *base = reinterpret_cast<CUdeviceptr>(mapping->first);
  return give(bytes, mapping->second.bytes);
}

// A reservation must be mapped throughout the range.
CUresult export_range(void*, CUdeviceptr start, size_t bytes, CUmemRangeHandleType, unsigned long long) {
  const auto* block = holding(cuda.blocks, address_of(start));
  const bool is_reserved = block != nullptr && block->second.kind == Kind::reservation;
  for (size_t offset = 0; is_reserved && offset < bytes; offset += MockCuda::granule_bytes) {
    if (holding(cuda.mappings, address_of(start + offset)) == nullptr) return invalid;
  }
  return give(&cuda.exported_range, std::pair(start, bytes));
}

// ---- Physical allocations ----

CUresult create(Handle* out, size_t bytes, const CUmemAllocationProp* properties, unsigned long long) {
  const int device = properties->location.id;
  if (fails("cuMemCreate") || !is_granular(bytes) || device == 2) return invalid;
  if (properties->type != CU_MEM_ALLOCATION_TYPE_PINNED) return invalid;
  if (properties->allocFlags.gpuDirectRDMACapable != 0 && device != 0) return invalid;
  cuda.physicals[*out = ++cuda.last_id] = {bytes, *properties};
  return CUDA_SUCCESS;
}

CUresult retain(Handle* out, void* address) {
  const auto* mapping = holding(cuda.mappings, static_cast<std::byte*>(address));
  if (fails("cuMemRetainAllocationHandle") || mapping == nullptr) return invalid;
  ++cuda.physicals.at(*out = mapping->second.handle).references;
  return CUDA_SUCCESS;
}

// A count below zero shows in MockCuda::references.
CUresult release(Handle handle) {
  --cuda.physicals.at(handle).references;
  return CUDA_SUCCESS;
}

CUresult export_handle(void* out, Handle handle, CUmemAllocationHandleType type, unsigned long long) {
  const bool is_allowed = (cuda.physicals.at(handle).properties.requestedHandleTypes & type) != 0;
  if (fails("cuMemExportToShareableHandle") || !is_allowed) return invalid;
  const int descriptor = *static_cast<int*>(out) = memfd_create("physical", 0);
  return write(descriptor, &handle, sizeof handle) == sizeof handle ? CUDA_SUCCESS : invalid;
}

CUresult import_handle(Handle* out, void* descriptor, CUmemAllocationHandleType) {
  const auto number = static_cast<int>(reinterpret_cast<intptr_t>(descriptor));
  if (fails("cuMemImportFromShareableHandle") || pread(number, out, sizeof *out, 0) != sizeof *out) return invalid;
  ++cuda.physicals.at(*out).references;
  return CUDA_SUCCESS;
}

// ---- Reservations and mappings ----

CUresult reserve(CUdeviceptr* out, size_t bytes, size_t, CUdeviceptr, unsigned long long) {
  if (fails("cuMemAddressReserve") || !is_granular(bytes)) return invalid;
  return give(out, reinterpret_cast<CUdeviceptr>(cuda.add_block(bytes, Kind::reservation, 0)));
}

CUresult free_addresses(CUdeviceptr base, size_t bytes) {
  if (cuda.blocks.at(address_of(base)).bytes != bytes || cuda.mappings.contains(address_of(base))) return invalid;
  cuda.blocks.erase(address_of(base));
  return CUDA_SUCCESS;
}

CUresult map(CUdeviceptr base, size_t bytes, size_t offset, Handle handle, unsigned long long) {
  if (fails("cuMemMap") || offset != 0 || bytes != cuda.physicals.at(handle).bytes) return invalid;
  if (holding(cuda.blocks, address_of(base + bytes - 1)) == nullptr) return invalid;
  return cuda.mappings.try_emplace(address_of(base), MockCuda::Mapping{bytes, handle}).second ? CUDA_SUCCESS : invalid;
}

CUresult unmap(CUdeviceptr base, size_t bytes) {
  if (fails("cuMemUnmap") || cuda.mappings.at(address_of(base)).bytes != bytes) return invalid;
  cuda.mappings.erase(address_of(base));
  return CUDA_SUCCESS;
}

CUresult set_access(CUdeviceptr base, size_t bytes, const CUmemAccessDesc* access, size_t) {
  MockCuda::Mapping& mapping = cuda.mappings.at(address_of(base));
  const int owner = cuda.physicals.at(mapping.handle).properties.location.id;
  const int device = access->location.id;
  if (fails("cuMemSetAccess") || bytes != mapping.bytes) return invalid;
  if (device != owner && !MockCuda::has_link(device, owner)) return CUDA_ERROR_INVALID_DEVICE;
  if (access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE) mapping.devices.insert(device);
  return CUDA_SUCCESS;
}

struct IpcHandle {
  pid_t owner;
  std::byte* base;
};

}  // namespace

void* MockCuda::memory_function(const std::string& name) {
  static const std::map<std::string, void*> functions{
      {"cuPointerGetAttributes", erased(pointer_attributes)},
      {"cuMemGetAddressRange", erased(address_range)},
      {"cuMemGetHandleForAddressRange", erased(export_range)},
      {"cuMemGetAllocationGranularity",
       erased([](size_t* out, const CUmemAllocationProp*, CUmemAllocationGranularity_flags) {
         return give(out, granule_bytes);
       })},
      {"cuMemCreate", erased(create)},
      {"cuMemRetainAllocationHandle", erased(retain)},
      {"cuMemRelease", erased(release)},
      {"cuMemGetAllocationPropertiesFromHandle",
       erased([](CUmemAllocationProp* out, Handle handle) { return give(out, cuda.physicals.at(handle).properties); })},
      {"cuMemExportToShareableHandle", erased(export_handle)},
      {"cuMemImportFromShareableHandle", erased(import_handle)},
      {"cuMemAddressReserve", erased(reserve)},
      {"cuMemAddressFree", erased(free_addresses)},
      {"cuMemMap", erased(map)},
      {"cuMemUnmap", erased(unmap)},
      {"cuMemSetAccess", erased(set_access)},
  };
  return functions.at(name);
}

std::byte* MockCuda::add_block(size_t bytes, Kind kind, int device) {
  const unsigned long long id = ++last_id;
  std::byte* base = address_of(id << 32 | (kind == Kind::reservation ? 0 : 512));
  blocks[base] = {bytes, kind, device, id};
  return base;
}

void MockCuda::map_granule(std::byte* address, CUmemAllocationHandleType handle_type) {
  CUmemAllocationProp properties{};
  properties.requestedHandleTypes = handle_type;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  physicals[++last_id] = {granule_bytes, properties};
  mappings[address] = {granule_bytes, last_id, {0}};
}

int MockCuda::references() const {
  int count = 0;
  for (const auto& [handle, physical] : physicals) count += std::abs(physical.references);
  return count;
}

}  // namespace tutti::test

using tutti::test::answer;
using tutti::test::cuda;
using tutti::test::IpcHandle;
using BlockKind = tutti::test::MockCuda::Kind;

cudaError_t cudaMalloc(void** out, size_t bytes) {
  if (cuda.failing_function == "cudaMalloc") return cudaErrorMemoryAllocation;
  return answer(out, cuda.add_block(bytes, BlockKind::plain, cuda.current_device()), cuda.unsafe_call());
}
cudaError_t cudaFree(void* memory) {
  ++cuda.device_waits;
  if (cuda.blocks.at(static_cast<std::byte*>(memory)).kind != BlockKind::plain) return cudaErrorInvalidValue;
  cuda.blocks.erase(static_cast<std::byte*>(memory));
  return cuda.unsafe_call();
}
cudaError_t cudaHostRegister(void*, size_t, unsigned) { return cuda.unsafe_call(); }
cudaError_t cudaHostGetDevicePointer(void** out, void* host, unsigned) { return answer(out, host); }
cudaError_t cudaMemsetAsync(void*, int, size_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaMemcpyAsync(void*, const void*, size_t, cudaMemcpyKind, cudaStream_t) { return cudaSuccess; }

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* out, void* base) {
  const IpcHandle handle{getpid(), static_cast<std::byte*>(base)};
  if (cuda.blocks.at(handle.base).kind != BlockKind::plain) return cudaErrorInvalidValue;
  std::memcpy(out, &handle, sizeof handle);
  return cuda.unsafe_call();
}
cudaError_t cudaIpcOpenMemHandle(void** out, cudaIpcMemHandle_t opaque, unsigned) {
  IpcHandle handle{};
  std::memcpy(&handle, &opaque, sizeof handle);
  if (handle.owner == getpid()) return cudaErrorDeviceUninitialized;
  *out = handle.base + ((cuda.current_device() + size_t{1}) << 40);
  return cuda.open_handles.insert(*out).second ? cuda.unsafe_call() : cudaErrorAlreadyMapped;
}
cudaError_t cudaIpcCloseMemHandle(void* view) {
  ++cuda.device_waits;
  cuda.while_closing();
  return cuda.open_handles.erase(view) == 1 ? cuda.unsafe_call() : cudaErrorInvalidValue;
}
