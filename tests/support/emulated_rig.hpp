#pragma once

#include <algorithm>
#include <atomic>
#include <span>
#include <stdexcept>
#include <thread>

#include "driver/emulated/emulated_driver.hpp"
#include "driver/status.hpp"
#include "support/rig.hpp"

namespace hostlink::test {

class emulated_rig : public rig {
 public:
  explicit emulated_rig(detail::emulated_driver& device) : device_(device) {}

  void scale_add(stream_ref stream, void* data, std::size_t size, std::uint8_t factor,
                 std::uint8_t addend) override {
    launch(stream, [=] {
      for (auto& each : std::span(static_cast<std::uint8_t*>(data), size)) {
        each = (each * factor) + addend;
      }
    });
  }

  void spin(stream_ref stream, spin_flags* flags, std::chrono::microseconds limit) override {
    launch(stream, [=] {
      const auto deadline = std::chrono::steady_clock::now() + limit;
      while (std::chrono::steady_clock::now() < deadline) {
        if (flags != nullptr && std::atomic_ref(flags->release) != 0) return;
        std::this_thread::sleep_for(nap);
      }
      if (flags != nullptr) std::atomic_ref(flags->timed_out) = 1;
    });
  }

  void answer(stream_ref stream, mailbox* box, std::uint32_t rounds,
              std::chrono::microseconds limit) override {
    launch(stream, [=] {
      const auto deadline = std::chrono::steady_clock::now() + limit;
      for (std::uint32_t round = 1; round <= rounds; ++round) {
        for (; std::atomic_ref(box->asked) != round; std::this_thread::sleep_for(nap)) {
          if (std::chrono::steady_clock::now() > deadline) return;
        }
        box->answer = 2 * box->question;
        std::atomic_ref(box->answered) = round;
      }
    });
  }

  std::vector<location> advice_on(memory_range memory, advice what) override {
    std::vector places = device_.advice_on(memory.data, what);
    std::ranges::sort(places, {}, &location::index);
    return places;
  }

  void fault(stream_ref stream) override {
    launch(stream, [this] { device_.kill(detail::status::illegal_address); });
  }

  CUstream_st* blocking_stream() override { return device_.create_blocking_stream(0); }
  void set_device(int device) override { device_.set_current_device(device); }
  other_context make_context(bool /*green*/) override { throw std::logic_error("no contexts"); }
  int last_error() override { return 0; }

  void begin_capture(stream_ref stream) override { device_.begin_capture(device_.bind(stream)); }

  std::function<void()> end_capture(stream_ref stream) override {
    return [this, stream, graph = device_.end_capture(device_.bind(stream))] {
      for (const auto& node : graph) launch(stream, node);
    };
  }

 private:
  static constexpr std::chrono::microseconds nap{50};

  void launch(stream_ref stream, std::function<void()> kernel) {
    device_.launch(device_.bind(stream), std::move(kernel));
  }

  detail::emulated_driver& device_;
};

}  // namespace hostlink::test
