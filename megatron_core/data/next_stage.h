// Where each source of a new data stage begins, given what the earlier stages have read.
#pragma once

#include "megatron_core/data/data_source.h"
#include "megatron_core/data/data_stage.h"

namespace braid {

// A source from its start, whole, as the source of that number.
SourceUse first_use(const DataSource& source, int64_t number);
// The part of `source` that has the files of `use`. Refuses if the source lacks one of them.
DataSource part_for(const SourceUse& use, const DataSource& source);

// Fills in the sources of `next`. Returns a note on each source that the run has read before.
std::vector<std::string> continue_sources(std::vector<DataStage>& earlier,
                                          const std::vector<DataSource>& sources, DataStage& next);

}  // namespace braid
