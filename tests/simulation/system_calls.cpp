// Gives the product the simulated clock, threads and hosts in place of the C library's.
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cmath>
#include <cstring>
#include <format>

#include "tests/simulation/interpose.hpp"
#include "tests/simulation/kernel.hpp"

namespace shardtrain::simulation {
namespace {

double seconds_of(const timespec& time) {
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

/// A real timer is late too. Without that, a loop could wait for ever for its last nanosecond.
double timer_slack() { return uniform(5e-5, 1e-4); }

int wait_for_condition(pthread_cond_t* condition, pthread_mutex_t* mutex, double deadline) {
  ::pthread_mutex_unlock(mutex);
  wait_on(condition, deadline - now() + timer_slack());
  ::pthread_mutex_lock(mutex);
  return now() >= deadline ? ETIMEDOUT : 0;
}

/// A simulated process has an entry in /proc, which is the real process's, for as long as it runs.
FILE* open_stream(const char* path, const char* mode) {
  static const auto real = reinterpret_cast<decltype(&::fopen)>(::dlsym(RTLD_NEXT, "fopen"));
  const std::string_view name = path;
  if (current_process() == nullptr || !name.starts_with("/proc/") || !name.ends_with("/stat"))
    return real(path, mode);
  const auto is_named = [&](const Process* process) {
    return name == std::format("/proc/{}/stat", process->pid);
  };
  return std::ranges::any_of(running("orchestrate"), is_named) ? real("/proc/self/stat", mode) : nullptr;
}

}  // namespace

SHARDTRAIN_INTERPOSE(int, clock_gettime, clockid_t /*clock*/, timespec* time) {
  double whole = 0;
  const double fraction = std::modf(current_process() != nullptr ? now() : 0, &whole);
  *time = {static_cast<time_t>(whole), static_cast<long>(fraction * 1e9)};
  return 0;
}

SHARDTRAIN_INTERPOSE(time_t, time, time_t* /*copy*/) {
  return current_process() != nullptr ? static_cast<time_t>(now()) : 0;
}

SHARDTRAIN_INTERPOSE(int, nanosleep, const timespec* duration, timespec* /*left*/) {
  sleep(seconds_of(*duration) + timer_slack());
  return 0;
}

SHARDTRAIN_INTERPOSE(int, pthread_create, pthread_t* thread, const pthread_attr_t* /*attributes*/,
                     void* (*body)(void*), void* argument) {
  *thread = start_thread([=] { body(argument); });
  return 0;
}

SHARDTRAIN_INTERPOSE(int, pthread_join, pthread_t thread, void** /*result*/) {
  join_thread(static_cast<int>(thread));
  return 0;
}

/// Only a wait or a file operation takes simulated time, so a mutex that stays locked is held across one.
SHARDTRAIN_INTERPOSE(int, pthread_mutex_lock, pthread_mutex_t* mutex) {
  for (int tries = 0; ::pthread_mutex_trylock(mutex) != 0; sleep(0.01)) {
    if (++tries > 100)
      fail(current_process()->name() + " has waited a second for a mutex that is held across I/O");
  }
  return 0;
}

SHARDTRAIN_INTERPOSE(int, pthread_cond_wait, pthread_cond_t* condition, pthread_mutex_t* mutex) {
  return wait_for_condition(condition, mutex, forever);
}

SHARDTRAIN_INTERPOSE(int, pthread_cond_timedwait, pthread_cond_t* condition, pthread_mutex_t* mutex,
                     const timespec* deadline) {
  return wait_for_condition(condition, mutex, seconds_of(*deadline));
}

SHARDTRAIN_INTERPOSE(int, pthread_cond_clockwait, pthread_cond_t* condition, pthread_mutex_t* mutex,
                     clockid_t /*clock*/, const timespec* deadline) {
  return wait_for_condition(condition, mutex, seconds_of(*deadline));
}

SHARDTRAIN_INTERPOSE(int, pthread_cond_broadcast, pthread_cond_t* condition) {
  if (current_process() != nullptr) notify(condition);
  return 0;
}

SHARDTRAIN_INTERPOSE(int, pthread_cond_signal, pthread_cond_t* condition) {
  return ::pthread_cond_broadcast(condition);
}

SHARDTRAIN_INTERPOSE(int, sched_getaffinity, pid_t /*pid*/, std::size_t /*size*/, cpu_set_t* cpus) {
  CPU_ZERO(cpus);
  for (const int cpu : {0, 1}) CPU_SET(cpu, cpus);
  return 0;
}

/// This is what std::random_device calls.
SHARDTRAIN_INTERPOSE(unsigned, _ZNSt13random_device9_M_getvalEv, void* /*device*/) {
  return current_process() != nullptr ? choose(1 << 30) : 0;
}

SHARDTRAIN_INTERPOSE(pid_t, getpid) { return current_process() != nullptr ? current_process()->pid : 1; }

SHARDTRAIN_INTERPOSE(int, uname, utsname* system) {
  *system = {};
  if (current_process() != nullptr)
    current_process()->host.copy(system->nodename, sizeof system->nodename - 1);
  return 0;
}

/// Each host has process ids of its own.
SHARDTRAIN_INTERPOSE(ssize_t, readlink, const char* path, char* target, std::size_t size) {
  if (std::string_view(path) != "/proc/self/ns/pid") return ::readlinkat(AT_FDCWD, path, target, size);
  return static_cast<ssize_t>(current_process()->host.copy(target, size));
}

SHARDTRAIN_INTERPOSE(FILE*, fopen, const char* path, const char* mode) { return open_stream(path, mode); }

SHARDTRAIN_INTERPOSE(FILE*, fopen64, const char* path, const char* mode) { return open_stream(path, mode); }

}  // namespace shardtrain::simulation
