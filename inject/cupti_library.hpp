// CUPTI, found and loaded at run time.
#pragma once

#include <cupti.h>

namespace hostlink::inject {

#define HOSTLINK_CUPTI_FUNCTIONS(X)             \
  X(cuptiActivityConfigureUnifiedMemoryCounter) \
  X(cuptiActivityDisable)                       \
  X(cuptiActivityEnable)                        \
  X(cuptiActivityEnableDriverApi)               \
  X(cuptiActivityEnableRuntimeApi)              \
  X(cuptiActivityFlushAll)                      \
  X(cuptiActivityGetNextRecord)                 \
  X(cuptiActivityGetNumDroppedRecords)          \
  X(cuptiActivityRegisterCallbacks)             \
  X(cuptiEnableCallback)                        \
  X(cuptiGetCallbackName)                       \
  X(cuptiGetResultString)                       \
  X(cuptiGetStreamIdEx)                         \
  X(cuptiGetTimestamp)                          \
  X(cuptiGetVersion)                            \
  X(cuptiSubscribe)                             \
  X(cuptiUnsubscribe)

struct cupti_library {
  // NOLINTBEGIN(bugprone-macro-parentheses)
#define HOSTLINK_DECLARE(name) decltype(&::name) name = nullptr;
  HOSTLINK_CUPTI_FUNCTIONS(HOSTLINK_DECLARE)
#undef HOSTLINK_DECLARE
  // NOLINTEND(bugprone-macro-parentheses)
};

/// Throws `std::runtime_error`, with the remedy.
cupti_library load_cupti();

}  // namespace hostlink::inject
