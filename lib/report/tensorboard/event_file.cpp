#include "lib/report/tensorboard/event_file.hpp"

#include <fcntl.h>
#include <unistd.h>

namespace shardtrain {

void EventFile::end_with(std::int64_t step, const Measurements& measurements) {
  const std::optional<EventPrefix> known = std::exchange(written_, std::nullopt);
  const bool must_look = !known || known->last_step > step;
  if (must_look) {
    path_ = work_.event_file();
    make_directory(path_.parent_path());
  }
  // The file is changed in place, because a running TensorBoard keeps it open.
  Descriptor file = open_file(path_, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW);
  const EventPrefix kept = must_look ? intact_events(read_text(path_), step) : known.value();
  if (must_look && ::ftruncate(file.number(), static_cast<off_t>(kept.bytes)) != 0)
    throw_file_error("write", path_);

  std::string records = kept.bytes == 0 ? first_event_record() : "";
  if (kept.last_step < step) records += event_record(step, measurements);
  write_all(file, std::as_bytes(std::span(records)), path_);
  if (!file.close()) throw_file_error("write", path_);
  written_ = {kept.bytes + records.size(), step};
}

}  // namespace shardtrain
