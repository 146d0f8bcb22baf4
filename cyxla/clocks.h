/* Steady clocks and a short sleep, for the extension modules. */
#ifndef CYXLA_CLOCKS_H
#define CYXLA_CLOCKS_H

#include <stdint.h>

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <windows.h>

static inline int64_t cx_precise_nanoseconds(void) {
  LARGE_INTEGER ticks, frequency;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&frequency);
  return (int64_t)((double)ticks.QuadPart * 1e9 / (double)frequency.QuadPart);
}

static inline int64_t cx_coarse_nanoseconds(void) { return (int64_t)GetTickCount64() * 1000000; }

static inline void cx_sleep_a_millisecond(void) { Sleep(1); }

#else
#include <time.h>

static inline int64_t cx_read_clock(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

#ifdef __APPLE__
static inline int64_t cx_precise_nanoseconds(void) { return cx_read_clock(CLOCK_UPTIME_RAW); }
static inline int64_t cx_coarse_nanoseconds(void) { return cx_read_clock(CLOCK_UPTIME_RAW_APPROX); }
#else
static inline int64_t cx_precise_nanoseconds(void) { return cx_read_clock(CLOCK_MONOTONIC); }
static inline int64_t cx_coarse_nanoseconds(void) { return cx_read_clock(CLOCK_MONOTONIC_COARSE); }
#endif

static inline void cx_sleep_a_millisecond(void) {
  nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}
#endif

#endif
