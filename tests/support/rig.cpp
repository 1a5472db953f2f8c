#include "support/rig.hpp"

#include <algorithm>
#include <atomic>
#include <span>
#include <thread>

#include "driver/status.hpp"
#include "support/support.hpp"

namespace hostlink::test {
namespace {

class emulated_rig final : public rig {
 public:
  void scale_add(stream_ref stream, void* data, std::size_t bytes, std::uint8_t factor,
                 std::uint8_t addend) override {
    launch(stream, [=] {
      for (auto& each : std::span(static_cast<std::uint8_t*>(data), bytes)) {
        each = (each * factor) + addend;
      }
    });
  }

  void spin(stream_ref stream, spin_flags* flags, std::chrono::microseconds limit) override {
    launch(stream, [=] {
      const auto deadline = std::chrono::steady_clock::now() + limit;
      while (std::chrono::steady_clock::now() < deadline) {
        if (flags != nullptr && std::atomic_ref(flags->release) != 0) return;
        std::this_thread::sleep_for(50us);
      }
      if (flags != nullptr) std::atomic_ref(flags->timed_out) = 1;
    });
  }

  void answer(stream_ref stream, mailbox* box, std::uint32_t rounds,
              std::chrono::microseconds limit) override {
    launch(stream, [=] {
      const auto deadline = std::chrono::steady_clock::now() + limit;
      for (std::uint32_t round = 1; round <= rounds; ++round) {
        for (; std::atomic_ref(box->asked) != round; std::this_thread::sleep_for(50us)) {
          if (std::chrono::steady_clock::now() > deadline) return;
        }
        box->answer = 2 * box->question;
        std::atomic_ref(box->answered) = round;
      }
    });
  }

  std::vector<location> advice_on(memory_range memory, advice what) override {
    std::vector places = emulator().advice_on(memory.data, what);
    std::ranges::sort(places, {}, &location::index);
    return places;
  }

  void fault(stream_ref stream) override {
    launch(stream, [] { emulator().kill(detail::status::illegal_address); });
  }

  CUstream_st* blocking_stream() override { return emulator().create_blocking_stream(0); }
  void set_device(int device) override { emulator().set_current_device(device); }
  int last_error() override { return 0; }

  void begin_capture(stream_ref stream) override { emulator().begin_capture(gpu().bind(stream)); }

  std::function<void()> end_capture(stream_ref stream) override {
    return [stream, graph = emulator().end_capture(gpu().bind(stream))] {
      for (const auto& node : graph) launch(stream, node);
    };
  }

 private:
  static void launch(stream_ref stream, std::function<void()> kernel) {
    emulator().launch(gpu().bind(stream), std::move(kernel));
  }
};

}  // namespace

rig& rig::get() {
  static rig* const instance = emulated() ? new emulated_rig : make_cuda_rig();
  return *instance;
}

}  // namespace hostlink::test
