// Times our vector math against SLEEF's, and our fiber switch against Boost.Context's. After ./build.sh:
//
//   apt-get install libsleef-dev libboost-context-dev
//   clang++ -O3 -std=c++17 -march=x86-64-v3 -ffp-contract=fast -Iruntime -Ibuild/native/runtime
//       benchmarks/plumbing.cpp runtime/core/{fiber,support}.cpp -lsleef -lboost_context -o build/plumbing
#include "core/fiber.h"
#include "math/tuned_math.h"

#include <boost/context/fiber.hpp>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <sleef.h>

using namespace triton_san;

constexpr int kCount = 4096;
alignas(64) float operands[kCount], results[kCount];

template <class Work> double best_time(Work work) {
  double best = 1;
  for (int round = 0; round < 2000; ++round) {
    const auto start = std::chrono::steady_clock::now();
    work();
    asm volatile("" : : "r"(results) : "memory");
    best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

template <Floats (*Ours)(Floats), class Theirs> void compare(const char *name, Theirs theirs) {
  const double sleef = best_time([&] {
    for (int i = 0; i < kCount; i += 8)
      _mm256_store_ps(results + i, theirs(_mm256_load_ps(operands + i)));
  });
  std::printf("%s: %.2f\n", name, sleef / best_time([] { map<Ours>(kCount, results, operands); }));
}

void compare_switches() {
  static Fiber ours;
  ours.start(
      [](void *) {
        for (;;)
          ours.yield();
      },
      nullptr);
  static boost::context::fiber theirs([](boost::context::fiber &&caller) -> boost::context::fiber {
    for (;;)
      caller = std::move(caller).resume();
  });
  const double boost = best_time([] {
    for (int i = 0; i < kCount; ++i)
      theirs = std::move(theirs).resume();
  });
  std::printf("switch: %.2f\n", boost / best_time([] {
                                  for (int i = 0; i < kCount; ++i)
                                    ours.resume();
                                }));
}

int main() {
  for (int i = 0; i < kCount; ++i)
    operands[i] = 0.01f + i / 1024.f;
  std::puts("their time over ours");
  compare<exponential>("exp", Sleef_expf8_u10avx2);
  compare<exponential2>("exp2", Sleef_exp2f8_u10avx2);
  compare<logarithm>("log", Sleef_logf8_u10avx2);
  compare<hyperbolic_tangent>("tanh", Sleef_tanhf8_u10avx2);
  compare<error_function>("erf", Sleef_erff8_u10avx2);
  compare<sinusoid<0>>("sin", Sleef_sinf8_u10avx2);
  compare_switches();
  std::fflush(stdout);
  std::_Exit(0); // the fibers never finish
}
