#pragma once

#include <vector>

#include "loader/prefetcher.hpp"

namespace shardtrain {

/// A long task is planned in instalments.
constexpr std::size_t most_planned_pieces = 256;

/// The memory that a worker's buffers may take: the one in use, and `data.prefetch` more.
int64_t buffer_budget(const Setup& setup);

/// Cuts a task's samples, and then those that are likely to follow, into the pieces to read, none of which
/// crosses a buffer's end. It prefers the `known` pieces, which may be in memory already.
std::vector<Prefetcher::Piece> plan_reads(const Setup& setup, const Stretch& task,
                                          const std::vector<Stretch>& upcoming,
                                          const std::vector<Prefetcher::Piece>& known);

/// Throws an InputError if the buffers alone must outgrow the `memory` of `whose`.
void require_room_for_buffers(const Setup& setup, double memory, std::string_view whose);

}  // namespace shardtrain
