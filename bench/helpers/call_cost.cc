// Prints the nanoseconds that two cheap system calls take: getppid, and a write of one byte to /dev/null.
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

namespace {

// The best of many batches, since other work can only add to a batch's time.
template <typename Call>
double nanoseconds_of(Call call) {
  constexpr int kBatches = 50;
  constexpr int kCallsPerBatch = 10'000;
  std::chrono::duration<double, std::nano> best = std::chrono::hours(1);
  for (int batch = 0; batch < kBatches; ++batch) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kCallsPerBatch; ++i) call();
    best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
  }
  return best.count() / kCallsPerBatch;
}

}  // namespace

int main() {
  const int null = open("/dev/null", O_WRONLY);
  if (null < 0) return 1;
  const double getppid_ns = nanoseconds_of([] { syscall(SYS_getppid); });
  const double write_ns = nanoseconds_of([null] { syscall(SYS_write, null, "x", 1); });
  std::printf("%.1f %.1f\n", getppid_ns, write_ns);
}
