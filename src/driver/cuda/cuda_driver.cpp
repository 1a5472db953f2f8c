#include "driver/cuda/cuda_driver.hpp"

#include <array>
#include <map>
#include <mutex>

#include "base/machine.hpp"
#include "base/text.hpp"
#include "driver/cuda/contexts.hpp"
#include "driver/cuda/counters.hpp"
#include "driver/cuda/cufile.hpp"
#include "driver/cuda/engine_copies.hpp"
#include "driver/cuda/graph_addresses.hpp"
#include "driver/cuda/kernel_launch.hpp"
#include "driver/cuda/library.hpp"
#include "driver/cuda/pointers.hpp"
#include "driver/cuda/traits.hpp"
#include "driver/cuda/virtual_memory.hpp"
#include "driver/pooled_event.hpp"
#include "driver/status.hpp"

namespace hostlink::detail {
namespace {

void* as_pointer(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

bool is_done(CUresult status, std::string_view action) {
  if (status == CUDA_ERROR_NOT_READY) return false;
  check_status(status, action);
  return true;
}

class cuda_driver final : public driver {
 public:
  cuda_driver() {
    for (int device = 0; device < contexts_.device_count(); ++device) {
      add_device(query_traits(cuda_, contexts_, device));
      remaps_.push_back(remaps_registered(cuda_, contexts_, device));
    }
  }

  int device_count() override { return contexts_.device_count(); }

  std::optional<int> current_device() override { return contexts_.current_device(); }

  void with_device(int device, const std::function<void()>& action) override {
    const scope in(contexts_, device);
    action();
  }

  pointer_info inspect(const void* pointer) override {
    const pointer_info info = inspect_pointer(cuda_, pointer);
    if (info.kind != memory_kind::pinned || !remaps_.at(info.device)) return info;
    const scope in(contexts_, info.device);
    return of_remapped(cuda_, pointer, info);
  }

  std::size_t free_bytes(int device) override {
    const scope in(contexts_, device);
    std::size_t free = 0;
    std::size_t total = 0;
    check_status(cuda_.cuMemGetInfo_(&free, &total), "Asking for the device's free memory");
    if (!is_integrated(cuda_, contexts_, device)) return free;
    // Its memory is the host's, and CUDA counts the page cache as taken.
    return std::min(total, std::max(free, available_memory("/", with_swap::no)));
  }

  void* allocate(int device, allocation_kind kind, std::size_t bytes) override {
    const scope in(contexts_, device);
    if (kind == allocation_kind::pinned || kind == allocation_kind::write_combined) {
      unsigned flags = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP;
      if (kind == allocation_kind::write_combined) flags |= CU_MEMHOSTALLOC_WRITECOMBINED;
      void* pointer = nullptr;
      check_status(cuda_.cuMemHostAlloc_(&pointer, bytes, flags), "Pinning");
      return pointer;
    }
    CUdeviceptr address = 0;
    const CUresult status = kind == allocation_kind::device
                                ? cuda_.cuMemAlloc_(&address, bytes)
                                : cuda_.cuMemAllocManaged_(&address, bytes, CU_MEM_ATTACH_GLOBAL);
    check_allocation(status, device, bytes);
    return as_pointer(address);
  }

  void free(int device, allocation_kind kind, void* pointer) override {
    const scope in(contexts_, device);
    const bool on_host = kind == allocation_kind::pinned || kind == allocation_kind::write_combined;
    check_status(on_host ? cuda_.cuMemFreeHost_(pointer) : cuda_.cuMemFree_(address_of(pointer)),
                 "Freeing memory");
  }

  void free_unused(int device, void* pointer) override {
    const scope in(contexts_, device);
    const bound_stream idle{device, create_stream(device, 0)};
    // The device gets the memory back when the stream is waited for.
    const bool freed = cuda_.cuMemFreeAsync_(address_of(pointer), idle.handle) == CUDA_SUCCESS;
    if (freed) sync_stream(idle);
    destroy_stream(idle);
    if (!freed) free(device, allocation_kind::device, pointer);  // Not every device has that call.
  }

  void register_host(int device, const void* pointer, std::size_t bytes) override {
    const scope in(contexts_, device);
    constexpr unsigned flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
    void* start = const_cast<void*>(pointer);
    const CUresult status = cuda_.cuMemHostRegister_(start, bytes, flags);
    const bool maybe_read_only =
        status == CUDA_ERROR_INVALID_VALUE || status == CUDA_ERROR_OPERATING_SYSTEM;
    if (maybe_read_only &&
        cuda_.cuMemHostRegister_(start, bytes, flags | CU_MEMHOSTREGISTER_READ_ONLY) == 0) {
      return;
    }
    check_status(status, "Pinning");
  }

  void unregister_host(int device, const void* pointer) override {
    const scope in(contexts_, device);
    check_status(cuda_.cuMemHostUnregister_(const_cast<void*>(pointer)), "Unpinning");
  }

  void* mapped_address(int device, const void* pinned) override {
    const scope in(contexts_, device);
    CUdeviceptr address = 0;
    check_status(cuda_.cuMemHostGetDevicePointer_(&address, const_cast<void*>(pinned), 0),
                 "Mapping pinned memory");
    return as_pointer(address);
  }

  void advise(int device, memory_range memory, advice what, location where, bool wanted) override {
    constexpr std::array given{CU_MEM_ADVISE_SET_READ_MOSTLY, CU_MEM_ADVISE_SET_PREFERRED_LOCATION,
                               CU_MEM_ADVISE_SET_ACCESSED_BY};
    constexpr std::array removed{CU_MEM_ADVISE_UNSET_READ_MOSTLY,
                                 CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION,
                                 CU_MEM_ADVISE_UNSET_ACCESSED_BY};
    const scope in(contexts_, device);
    check_status(cuda_.cuMemAdvise_(address_of(memory.data), memory.bytes,
                                    (wanted ? given : removed).at(static_cast<std::size_t>(what)),
                                    processor(where)),
                 "Giving advice on memory");
  }

  std::unique_ptr<storage_reader> open_storage(int device, const descriptor& file,
                                               const std::filesystem::path& path,
                                               bool natively) override {
    return open_cufile(contexts_, device, file, path, natively);
  }

  std::size_t mapping_granularity(int device) override {
    const scope in(contexts_, device);
    return granularity_on(cuda_, contexts_.handle_of(device));
  }

  std::byte* reserve(int device, std::size_t bytes) override {
    const scope in(contexts_, device);
    CUdeviceptr address = 0;
    check_allocation(cuda_.cuMemAddressReserve_(&address, bytes, 0, 0, 0), device, bytes);
    return static_cast<std::byte*>(as_pointer(address));
  }

  void unreserve(int device, std::span<std::byte> addresses) override {
    const scope in(contexts_, device);
    check_status(cuda_.cuMemAddressFree_(address_of(addresses.data()), addresses.size()),
                 "Freeing addresses");
  }

  void map(int device, std::span<std::byte> addresses, std::size_t piece_bytes) override {
    const scope in(contexts_, device);
    std::vector<CUdevice> peers;
    for (const int each : traits(device).peers) peers.push_back(contexts_.handle_of(each));
    check_allocation(map_pieces(cuda_, contexts_.handle_of(device), peers, addresses, piece_bytes),
                     device, addresses.size());
  }

  void unmap(int device, std::span<std::byte> addresses) override {
    const scope in(contexts_, device);
    check_status(cuda_.cuMemUnmap_(address_of(addresses.data()), addresses.size()),
                 "Unmapping memory");
  }

  CUstream_st* create_stream(int device, int priority) override {
    const scope in(contexts_, device);
    CUstream stream = nullptr;
    check_status(cuda_.cuStreamCreateWithPriority_(&stream, CU_STREAM_NON_BLOCKING, priority),
                 "Creating a stream");
    return stream;
  }

  void destroy_stream(bound_stream stream) override {
    const scope in(contexts_, stream.device);
    check_status(cuda_.cuStreamDestroy_(stream.handle), "Destroying a stream");
  }

  int stream_device(CUstream_st* created) override { return contexts_.device_of(created); }

  int stream_priority(bound_stream stream) override {
    return ask<int>(cuda_.cuStreamGetPriority_, stream);
  }

  std::uint64_t stream_id(bound_stream stream) override {
    return ask<unsigned long long>(cuda_.cuStreamGetId_, stream);
  }

  bool capturing(bound_stream stream) override {
    return ask<CUstreamCaptureStatus>(cuda_.cuStreamIsCapturing_, stream) !=
           CU_STREAM_CAPTURE_STATUS_NONE;
  }

  std::uint64_t capture_id(bound_stream stream) override {
    const scope in(contexts_, stream.device);
    CUstreamCaptureStatus state{};
    cuuint64_t id = 0;
    check_status(
        cuda_.cuStreamGetCaptureInfo_(stream.handle, &state, &id, nullptr, nullptr, nullptr),
        "Inspecting a stream");
    return id;
  }

  std::optional<std::vector<std::uintptr_t>> captured_addresses(bound_stream stream) override {
    const scope in(contexts_, stream.device);
    return addresses_in_capture(cuda_, stream.handle);
  }

  bool stream_done(bound_stream stream) override {
    const scope in(contexts_, stream.device);
    return is_done(cuda_.cuStreamQuery_(stream.handle), "Querying a stream");
  }

  void sync_stream(bound_stream stream) override {
    const scope in(contexts_, stream.device);
    check_status(cuda_.cuStreamSynchronize_(stream.handle), "Waiting for a stream");
  }

  // On an idle stream an event is complete at once, and costs less than a query.
  bool idle(bound_stream stream) override {
    const pooled_event marker(stream.device);
    record(stream, marker.get());
    return event_done(stream.device, marker.get());
  }

  void drain(bound_stream stream) override {
    const pooled_event marker(stream.device);
    record(stream, marker.get());
    sync_event(stream.device, marker.get());
  }

  CUevent_st* create_event(int device, bool timing) override {
    const scope in(contexts_, device);
    CUevent event = nullptr;
    check_status(cuda_.cuEventCreate_(&event, timing ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING),
                 "Creating an event");
    return event;
  }

  void destroy_event(int device, CUevent_st* event) override {
    const scope in(contexts_, device);
    check_status(cuda_.cuEventDestroy_(event), "Destroying an event");
  }

  bool event_done(int device, CUevent_st* event) override {
    const scope in(contexts_, device);
    return is_done(cuda_.cuEventQuery_(event), "Waiting for the device");
  }

  void sync_event(int device, CUevent_st* event) override {
    const scope in(contexts_, device);
    check_status(cuda_.cuEventSynchronize_(event), "Waiting for the device");
  }

  double elapsed_ms(int device, CUevent_st* start, CUevent_st* end) override {
    const scope in(contexts_, device);
    float elapsed = 0;
    check_status(cuda_.cuEventElapsedTime_(&elapsed, start, end), "Timing two events");
    return elapsed;
  }

  void record_every_stream(int device, CUevent_st* event) override {
    const scope in(contexts_, device);
    check_status(cuda_.cuCtxRecordEvent_ != nullptr
                     ? cuda_.cuCtxRecordEvent_(contexts_.primary(device), event)
                     : cuda_.cuCtxSynchronize_(),
                 "Recording the device's work");
  }

  void hold_every_stream(int device, CUevent_st* event) override {
    if (cuda_.cuCtxWaitEvent_ == nullptr) return;  // `record_every_stream` has waited.
    const scope in(contexts_, device);
    check_status(cuda_.cuCtxWaitEvent_(contexts_.primary(device), event),
                 "Ordering the device's work");
  }

  void record(bound_stream stream, CUevent_st* event) override {
    const scope in(contexts_, stream.device);
    check_status(cuda_.cuEventRecord_(event, stream.handle), "Recording an event");
  }

  void wait_event(bound_stream stream, CUevent_st* event) override {
    const scope in(contexts_, stream.device);
    check_status(cuda_.cuStreamWaitEvent_(stream.handle, event, 0), "Ordering two streams");
  }

  void copy(bound_stream stream, void* dst, const void* src, std::size_t bytes) override {
    const scope in(contexts_, stream.device);
    check_status(cuda_.cuMemcpyAsync_(address_of(dst), address_of(src), bytes, stream.handle),
                 "Copying");
  }

  bool copy_batch(bound_stream stream, std::span<const block_move> blocks) override {
    if (!offers(stream.device, capability::batch_copy)) return false;
    const scope in(contexts_, stream.device);
    if (!is_stream(stream.handle, default_stream::legacy)) {
      enqueue_batch(cuda_, stream.handle, blocks);
      return true;
    }
    // The call refuses the legacy stream, so that one forks to another and joins it again.
    const bound_stream legacy = stream;
    const bound_stream fork = legacy_fork(stream.device);
    wait_stream(fork, legacy);
    enqueue_batch(cuda_, fork.handle, blocks);
    wait_stream(legacy, fork);
    return true;
  }

  void copy_2d(bound_stream stream, const run_list& runs) override {
    const scope in(contexts_, stream.device);
    enqueue_rows(cuda_, stream.handle, runs);
  }

  void prefetch(bound_stream stream, memory_range memory, location where) override {
    const scope in(contexts_, stream.device);
    check_status(cuda_.cuMemPrefetchAsync_(address_of(memory.data), memory.bytes, processor(where),
                                           stream.handle),
                 "Prefetching");
  }

  void move_strided(bound_stream stream, const strided_part& part,
                    const mover_options& options) override {
    const scope in(contexts_, stream.device);
    launch_strided(cuda_, stream.handle, part, options);
  }

  void move_blocks(bound_stream stream, std::span<const block_move> blocks, std::size_t total_bytes,
                   const mover_options& options) override {
    const scope in(contexts_, stream.device);
    launch_blocks(cuda_, stream.handle, blocks, total_bytes, options);
  }

  void run_codec(bound_stream stream, codec::pass which, const codec::block_list& list) override {
    const scope in(contexts_, stream.device);
    launch_codec(cuda_, stream.handle, which, list);
  }

  void plan_rows(bound_stream stream, const codec::row_work& work) override {
    const scope in(contexts_, stream.device);
    launch_row_plan(cuda_, stream.handle, work);
  }

  void fetch_rows(bound_stream stream, const codec::row_work& work, std::size_t blocks) override {
    const scope in(contexts_, stream.device);
    launch_row_fetch(cuda_, stream.handle, work, blocks);
  }

  void add_checksum(bound_stream stream, std::span<const std::byte> bytes,
                    std::uint64_t* sum) override {
    const scope in(contexts_, stream.device);
    launch_checksum(cuda_, stream.handle, bytes, sum);
  }

  void compute_crcs(bound_stream stream, std::span<codec::crc_piece> pieces) override {
    const scope in(contexts_, stream.device);
    launch_crcs(cuda_, stream.handle, pieces);
  }

  void write_then_wait(bound_stream stream, std::optional<counter_value> write,
                       std::optional<counter_value> wait) override {
    if (!write && !wait) return;
    const bool on_device = offers(stream.device, capability::stream_memory_operations);
    const scope in(contexts_, stream.device);
    (on_device ? count_on_device : count_on_host)(cuda_, stream.handle, write, wait);
  }

 protected:
  std::optional<std::string> probe(int device, capability what) override {
    const scope in(contexts_, device);
    if (what == capability::kernels) return probe_kernels(cuda_);
    if (what == capability::stream_memory_operations) return probe_memory_operations(device);
    if (what == capability::virtual_memory) {
      return probe_virtual_memory(cuda_, contexts_.handle_of(device));
    }
    // Trying it would kill the context.
    if (remaps_.at(device)) {
      return "The GPU has an address of its own for registered memory, which the call does not "
             "look up.";
    }
    return probe_batch_copy(cuda_);
  }

  bool connect(int device, int peer) override {
    const scope in(contexts_, device);
    const CUresult status = cuda_.cuCtxEnablePeerAccess_(contexts_.primary(peer), 0);
    return status == CUDA_SUCCESS || status == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
  }

 private:
  using scope = contexts::scope;

  void check_allocation(CUresult status, int device, std::size_t bytes) {
    if (status == CUDA_SUCCESS) return;
    throw status_error(status, text("Allocating {} on device {}, which has {} free,",
                                    size_text(bytes), device, size_text(free_bytes(device))));
  }

  [[nodiscard]] CUdevice processor(location where) const {
    const std::optional device = where.index();
    return device ? contexts_.handle_of(*device) : CU_DEVICE_CPU;
  }

  template <class Value>
  Value ask(CUresult (*function)(CUstream, Value*), bound_stream stream) {
    const scope in(contexts_, stream.device);
    Value value{};
    check_status(function(stream.handle, &value), "Inspecting a stream");
    return value;
  }

  // The stream is not waited for, since it may share its hardware queue with one that is held up.
  std::optional<std::string> probe_memory_operations(int device) {
    // Never freed, which would wait for the device.
    auto* zero =
        new (allocate(device, allocation_kind::pinned, sizeof(std::uint32_t))) std::uint32_t{0};
    const bound_stream idle{device, create_stream(device, 0)};
    std::optional refusal =
        probe_counting(cuda_, idle.handle, {mapped_address(device, zero), zero, 0});
    destroy_stream(idle);
    return refusal;
  }

  bound_stream legacy_fork(int device) {
    const std::lock_guard lock(forks_mutex_);
    CUstream& fork = legacy_forks_[device];
    if (fork == nullptr) fork = create_stream(device, 0);
    return {device, fork};
  }

  std::vector<bool> remaps_;  // For each device, as `remaps_registered` says.
  std::mutex forks_mutex_;
  std::map<int, CUstream> legacy_forks_;
  cuda_library cuda_ = load_cuda_library();
  contexts contexts_{cuda_};
};

}  // namespace

driver* open_cuda() { return new cuda_driver; }

}  // namespace hostlink::detail
