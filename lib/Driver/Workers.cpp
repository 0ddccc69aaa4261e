#include "Driver/Workers.h"

#include "Driver/Write.h"

#include "llvm/Support/raw_ostream.h"

#include <fmt/format.h>

#include <condition_variable>

using namespace llvm;
using namespace std::chrono_literals;

namespace attnquant::driver {

Workers::Workers(unsigned Count)
    : Pool(hardware_concurrency(Count)),
      Start(std::chrono::steady_clock::now()) {}

void Workers::forEach(StringRef Activity, size_t Count,
                      function_ref<void(size_t)> Work) {
  size_t Done = 0;
  std::condition_variable Finished;
  for (size_t Index = 0; Index < Count; ++Index)
    // The pool would keep an exception to itself, and the wait would not end.
    // NOLINTNEXTLINE(bugprone-exception-escape): the run ends, as in Fatal.h.
    Pool.async([&, Index]() noexcept {
      // Signals go to the main thread, which puts them off while it writes.
      sigset_t Interrupts = interruptSignals();
      pthread_sigmask(SIG_BLOCK, &Interrupts, nullptr);
      Work(Index);
      std::lock_guard Guard(Lock);
      if (++Done == Count)
        Finished.notify_one();
    });

  std::unique_lock Guard(Lock);
  while (!Finished.wait_for(Guard, 200ms, [&] { return Done == Count; })) {
    auto Seconds = (std::chrono::steady_clock::now() - Start) / 1s;
    if (Seconds < 1 || !errs().is_displayed())
      continue;
    erase();
    errs() << fmt::format("attnquant: {} {}/{} ({} s)", Activity.str(), Done,
                          Count, Seconds);
    Showing = true;
  }
  erase();
}

void Workers::say(StringRef Text) {
  std::lock_guard Guard(Lock);
  erase();
  errs() << Text;
}

void Workers::erase() {
  if (std::exchange(Showing, false))
    errs() << "\r\x1b[K";
}

} // namespace attnquant::driver
