// Scoring multiple-choice tasks with the run's own ranks.
#pragma once

#include "training/engine/engine.h"
#include "training/evaluation/benchmark_file.h"

namespace braid {

// By task: `acc` is the share of questions whose right choice is the likeliest, and `acc_norm` the same with
// each log-likelihood divided by its choice's characters.
using BenchmarkScores = std::map<std::string, Measures>;

// Every rank makes the call, and gets the scores. Rank 0 shows progress on the console.
BenchmarkScores score_benchmarks(Engine& engine, const RunConfig& config,
                                 std::span<const Benchmark> benchmarks, Console& console);

}  // namespace braid
