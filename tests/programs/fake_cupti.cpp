// Stands in for CUPTI. It serves one subscriber, and gives up its records only when it is forced
// to.
#include <cupti.h>

#include <cstring>
#include <mutex>
#include <utility>
#include <vector>

namespace {

std::mutex mutex;
bool subscribed = false;
bool watching_copies = false;
CUpti_BuffersCallbackRequestFunc give_buffer = nullptr;
CUpti_BuffersCallbackCompleteFunc take_buffer = nullptr;

struct copy_record {
  CUpti_ActivityMemcpy5 copy;
  std::uint64_t count;
};
auto& records = *new std::vector<copy_record>;

}  // namespace

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming,misc-use-internal-linkage,readability-inconsistent-declaration-parameter-name)
extern "C" {

/// As if the device had made `count` uploads of a batch as one.
void fake_upload(std::uint64_t bytes, std::uint64_t count) {
  copy_record made;
  std::memset(&made, 0, sizeof made);
  made.copy.kind = CUPTI_ACTIVITY_KIND_MEMCPY;
  made.copy.copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_HTOD;
  made.copy.start = 2000;
  made.copy.end = 3000;
  made.copy.bytes = bytes;
  made.count = count;
  const std::lock_guard lock(mutex);
  if (watching_copies) records.push_back(made);
}

CUptiResult cuptiActivityFlushAll(std::uint32_t flag) {
  const std::lock_guard lock(mutex);
  if (flag != CUPTI_ACTIVITY_FLAG_FLUSH_FORCED || records.empty()) return CUPTI_SUCCESS;
  std::uint8_t* buffer = nullptr;
  std::size_t size = 0;
  std::size_t most = 0;
  give_buffer(&buffer, &size, &most);
  std::memcpy(buffer, records.data(), records.size() * sizeof(copy_record));
  take_buffer(nullptr, 0, buffer, size, records.size() * sizeof(copy_record));
  records.clear();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(std::uint8_t* buffer, std::size_t used,
                                       CUpti_Activity** record) {
  auto* next =
      *record != nullptr ? reinterpret_cast<std::uint8_t*>(*record) + sizeof(copy_record) : buffer;
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return next < buffer + used ? CUPTI_SUCCESS : CUPTI_ERROR_MAX_LIMIT_REACHED;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc give,
                                           CUpti_BuffersCallbackCompleteFunc take) {
  give_buffer = give;
  take_buffer = take;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle*, CUpti_CallbackFunc, void*) {
  return std::exchange(subscribed, true) ? CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED
                                         : CUPTI_SUCCESS;
}
CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle) {
  subscribed = false;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  if (kind == CUPTI_ACTIVITY_KIND_MEMCPY) watching_copies = true;
  return CUPTI_SUCCESS;
}
CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  if (kind == CUPTI_ACTIVITY_KIND_MEMCPY) watching_copies = false;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetVersion(std::uint32_t* version) {
  *version = 26;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityConfigureUnifiedMemoryCounter(CUpti_ActivityUnifiedMemoryCounterConfig*,
                                                       std::uint32_t) {
  return CUPTI_SUCCESS;
}
CUptiResult cuptiActivityEnableDriverApi(CUpti_CallbackId, std::uint8_t) { return CUPTI_SUCCESS; }
CUptiResult cuptiActivityEnableRuntimeApi(CUpti_CallbackId, std::uint8_t) { return CUPTI_SUCCESS; }
CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, std::uint32_t, std::size_t*) {
  return CUPTI_SUCCESS;
}
CUptiResult cuptiEnableCallback(std::uint32_t, CUpti_SubscriberHandle, CUpti_CallbackDomain,
                                CUpti_CallbackId) {
  return CUPTI_SUCCESS;
}
CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain, std::uint32_t, const char**) {
  return CUPTI_ERROR_INVALID_PARAMETER;
}
CUptiResult cuptiGetResultString(CUptiResult, const char**) { return CUPTI_SUCCESS; }
CUptiResult cuptiGetStreamIdEx(CUcontext, CUstream, std::uint8_t, std::uint32_t*) {
  return CUPTI_SUCCESS;
}
CUptiResult cuptiGetTimestamp(std::uint64_t*) { return CUPTI_SUCCESS; }
}
// NOLINTEND(readability-identifier-naming,misc-use-internal-linkage,readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility pop
