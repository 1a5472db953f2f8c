#include "trace_sender.hpp"

#include <cxxabi.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <memory>

namespace hostlink::inject {
namespace {

copy_way way_of(int kind) {
  switch (kind) {
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOD:
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOA:
      return copy_way::upload;
    case CUPTI_ACTIVITY_MEMCPY_KIND_DTOH:
    case CUPTI_ACTIVITY_MEMCPY_KIND_ATOH:
      return copy_way::download;
    case CUPTI_ACTIVITY_MEMCPY_KIND_HTOH:
      return copy_way::host_to_host;
    case CUPTI_ACTIVITY_MEMCPY_KIND_PTOP:
      return copy_way::between_devices;
    default:
      return copy_way::within_device;
  }
}

copy_memory memory_of(int kind) {
  switch (kind) {
    case CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE:
      return copy_memory::pageable;
    case CUPTI_ACTIVITY_MEMORY_KIND_PINNED:
      return copy_memory::pinned;
    case CUPTI_ACTIVITY_MEMORY_KIND_MANAGED:
    case CUPTI_ACTIVITY_MEMORY_KIND_MANAGED_STATIC:
      return copy_memory::managed;
    default:
      return copy_memory::device;
  }
}

std::string demangled(const std::string& name) {
  const std::unique_ptr<char, decltype(&std::free)> plain(
      name.starts_with("_Z") ? abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr)
                             : nullptr,
      std::free);
  return plain ? plain.get() : name;
}

unsigned long inode_of(int number) {
  struct stat file{};
  return fstat(number, &file) == 0 ? file.st_ino : 0;
}

/// Later versions of a record only add fields at its end.
template <class Record>
const Record& as(const CUpti_Activity& record) {
  return reinterpret_cast<const Record&>(record);
}

/// The field that CUPTI 12.8 added to a copy's record, which older headers lack.
std::uint64_t copies_in(const CUpti_Activity& record) {
  std::uint64_t count = 0;
  std::memcpy(&count, &as<CUpti_ActivityMemcpy5>(record) + 1, sizeof count);
  return std::max<std::uint64_t>(count, 1);
}
#if CUPTI_API_VERSION >= 26
static_assert(offsetof(CUpti_ActivityMemcpy6, copyCount) == sizeof(CUpti_ActivityMemcpy5));
#endif

}  // namespace

trace_sender::trace_sender() {
  const char* name = std::getenv(socket_variable);  // NOLINT(concurrency-mt-unsafe)
  if (name == nullptr) return;
  const socket_address address(name);
  socket_ = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (socket_ >= 0 && connect(socket_, address.get(), address.size) != 0) {
    close(std::exchange(socket_, -1));
  }
  inode_ = inode_of(socket_);
}

void trace_sender::append(std::string_view text) {
  constexpr std::size_t longest = 4096;
  pending_ += ' ';
  for (const char each : text.substr(0, longest))
    pending_ += each == '\n' || each == '\0' ? ' ' : each;
}

void trace_sender::send() {
  // A program may close descriptors that it does not know, and reuse their numbers.
  if (connected() && inode_of(socket_) != inode_) socket_ = -1;
  for (std::string_view rest = pending_; connected() && !rest.empty();) {
    const ssize_t count = ::send(socket_, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) close(std::exchange(socket_, -1));
    rest.remove_prefix(std::max<ssize_t>(count, 0));
  }
  pending_.clear();
}

template <class Copy>
void trace_sender::add_copy(const Copy& copy, std::uint64_t count) {
  line("copy", +copy.start, +copy.end, +copy.deviceId, +copy.streamId,
       name_in(way_names, way_of(copy.copyKind)),
       name_in(memory_names, std::min(memory_of(copy.srcKind), memory_of(copy.dstKind))),
       +copy.bytes, +copy.correlationId, count);
}

void trace_sender::add_kernel(const CUpti_ActivityKernel9& kernel) {
  const auto [known, is_new] =
      names_.try_emplace(kernel.name != nullptr ? kernel.name : "", names_.size());
  if (is_new) line("name", known->second, demangled(known->first));
  line("kernel", +kernel.start, +kernel.end, +kernel.deviceId, +kernel.streamId, known->second);
}

void trace_sender::add_fault(const CUpti_ActivityUnifiedMemoryCounter2& counter) {
  const bool to_host =
      counter.counterKind == CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_DTOH;
  if (counter.counterKind == CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_GPU_PAGE_FAULT) {
    line("fault", +counter.start, +counter.end, +counter.srcId, 0);
  } else if (counter.flags != CUPTI_ACTIVITY_UNIFIED_MEMORY_MIGRATION_CAUSE_USER) {
    line("fault", +counter.start, +counter.end, to_host ? +counter.srcId : +counter.dstId,
         +counter.value);
  }
}

void trace_sender::add(const CUpti_Activity& record) {
  switch (record.kind) {
    case CUPTI_ACTIVITY_KIND_MEMCPY:
      add_copy(as<CUpti_ActivityMemcpy5>(record), counts_batches_ ? copies_in(record) : 1);
      break;
    case CUPTI_ACTIVITY_KIND_MEMCPY2:
      add_copy(as<CUpti_ActivityMemcpyPtoP4>(record), 1);
      break;
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
      add_kernel(as<CUpti_ActivityKernel9>(record));
      break;
    case CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER:
      add_fault(as<CUpti_ActivityUnifiedMemoryCounter2>(record));
      break;
    case CUPTI_ACTIVITY_KIND_STREAM:
      if (const auto& stream = as<CUpti_ActivityStream>(record);
          stream.flag != CUPTI_ACTIVITY_STREAM_CREATE_FLAG_NON_BLOCKING) {
        line("stream", +stream.streamId,
             stream.flag == CUPTI_ACTIVITY_STREAM_CREATE_FLAG_NULL ? "default" : "blocking");
      }
      break;
    case CUPTI_ACTIVITY_KIND_RUNTIME:
    case CUPTI_ACTIVITY_KIND_DRIVER: {
      const auto& call = as<CUpti_ActivityAPI>(record);
      if (const auto found = calls_.find({CUpti_ActivityKind{call.kind}, +call.cbid});
          found != calls_.end()) {
        line("call", +call.start, +call.end, +call.threadId, name_in(call_names, found->second),
             +call.correlationId);
      }
      break;
    }
    default:
      break;
  }
}

}  // namespace hostlink::inject
