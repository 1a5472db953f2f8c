#include "machine.hpp"

namespace stand_in {
namespace {

struct stream_contexts {
  std::mutex mutex;
  std::map<CUstream, CUcontext> by_stream;
};
stream_contexts& made_in = *new stream_contexts;

CUcontext context_of(CUstream stream) {
  if (stream == nullptr) return context_stack().empty() ? nullptr : context_stack().back();
  const std::lock_guard lock(made_in.mutex);
  return made_in.by_stream.try_emplace(stream, primary_context).first->second;
}

void require_done(bool done) { check_status(done ? 0 : status::not_ready, "Querying"); }

}  // namespace

CUstream new_stream_in(CUcontext context, int priority) {
  CUstream stream = device().create_stream(0, priority);
  const std::lock_guard lock(made_in.mutex);
  made_in.by_stream[stream] = context;
  return stream;
}

void add_stream_calls(cuda_library& calls) {
  calls.cuStreamCreateWithPriority_ = [](CUstream* out, unsigned, int priority) {
    return in_context([&] { *out = new_stream_in(context_stack().back(), priority); });
  };
  calls.cuStreamDestroy_ = [](CUstream stream) {
    return in_context([&] { device().destroy_stream({0, stream}); });
  };
  calls.cuStreamGetCtx_ = [](CUstream stream, CUcontext* out) {
    *out = context_of(stream);
    return CUDA_SUCCESS;
  };
  calls.cuStreamGetGreenCtx_ = [](CUstream stream, CUgreenCtx* out) {
    *out =
        context_of(stream) == green_context ? reinterpret_cast<CUgreenCtx>(green_context) : nullptr;
    return CUDA_SUCCESS;
  };
  calls.cuStreamGetId_ = [](CUstream stream, unsigned long long* out) {
    return in_context([&] { *out = device().stream_id({0, stream}); });
  };
  calls.cuStreamGetPriority_ = [](CUstream stream, int* out) {
    return in_context([&] { *out = device().stream_priority({0, stream}); });
  };
  calls.cuStreamIsCapturing_ = [](CUstream stream, CUstreamCaptureStatus* out) {
    return in_context([&] {
      *out = device().capturing({0, stream}) ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                             : CU_STREAM_CAPTURE_STATUS_NONE;
    });
  };
  calls.cuStreamGetCaptureInfo_ = [](CUstream stream, CUstreamCaptureStatus*, cuuint64_t* id,
                                     CUgraph*, const CUgraphNode**, std::size_t*) {
    return in_context([&] {
      if (id != nullptr) *id = device().capture_id({0, stream});
    });
  };
  calls.cuStreamQuery_ = [](CUstream stream) {
    return in_context([&] { require_done(device().stream_done({0, stream})); });
  };
  calls.cuStreamSynchronize_ = [](CUstream stream) {
    return in_context([&] { device().sync_stream({0, stream}); });
  };
  calls.cuStreamWaitEvent_ = [](CUstream stream, CUevent event, unsigned) {
    return in_context([&] { device().wait_event({0, stream}, event); });
  };

  calls.cuEventCreate_ = [](CUevent* out, unsigned flags) {
    return in_context(
        [&] { *out = device().create_event(0, (flags & CU_EVENT_DISABLE_TIMING) == 0); });
  };
  calls.cuEventDestroy_ = [](CUevent event) {
    return in_context([&] { device().destroy_event(0, event); });
  };
  calls.cuEventRecord_ = [](CUevent event, CUstream stream) {
    return in_context([&] { device().record({0, stream}, event); });
  };
  calls.cuEventQuery_ = [](CUevent event) {
    return in_context([&] { require_done(device().event_done(0, event)); });
  };
  calls.cuEventSynchronize_ = [](CUevent event) {
    return in_context([&] { device().sync_event(0, event); });
  };
  calls.cuEventElapsedTime_ = [](float* out, CUevent start, CUevent end) {
    return in_context([&] { *out = static_cast<float>(device().elapsed_ms(0, start, end)); });
  };
  calls.cuCtxRecordEvent_ = [](CUcontext, CUevent event) {
    return in_context([&] { device().record_every_stream(0, event); });
  };
  calls.cuCtxWaitEvent_ = [](CUcontext, CUevent event) {
    return in_context([&] { device().hold_every_stream(0, event); });
  };
  calls.cuCtxSynchronize_ = [] {
    return in_context([] {
      CUevent all_work = device().create_event(0, false);
      device().record_every_stream(0, all_work);
      device().sync_event(0, all_work);
      device().destroy_event(0, all_work);
    });
  };
}

}  // namespace stand_in
