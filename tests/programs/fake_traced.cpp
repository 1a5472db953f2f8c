// A program over fake_cupti.cpp that takes the steps that its arguments name.
#include <cupti.h>
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <span>
#include <string_view>

extern "C" void fake_upload(std::uint64_t bytes, std::uint64_t count);

int main(int count, char** arguments) {
  for (const std::string_view step : std::span(arguments, count).subspan(1)) {
    if (step == "start") {  // As the driver does.
      void* tracer = dlopen(std::getenv("CUDA_INJECTION64_PATH"), RTLD_NOW);
      reinterpret_cast<int (*)()>(dlsym(tracer, "InitializeInjection"))();
    }
    if (step == "batch") fake_upload(800, 8);
    if (step == "_exit") _exit(3);
    if (step == "_Exit") std::_Exit(3);
    if (step == "profile" && cuptiSubscribe(nullptr, nullptr, nullptr) != CUPTI_SUCCESS) return 1;
    // The child takes the other steps, and its status is the parent's.
    if (int status = 0; step == "fork" && fork() > 0 && wait(&status) > 0)
      return WEXITSTATUS(status);
  }
}
