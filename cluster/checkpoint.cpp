#include "cluster/checkpoint.h"

#include "base/error.h"
#include "base/text.h"

namespace skytape {
namespace {

using StoredValues = std::map<std::string, Checkpoint::Values>;

// Format 1 numbered the stages in construction order, as in "3.training.losses". The lowest number
// that remains with a `suffix` such as ".training.losses" belongs to the next stage of that name.
StoredValues::node_type extract_numbered_entry(StoredValues& stored, std::string_view suffix) {
  std::map<Index, std::string> keys_by_number;
  for (const auto& [key, values] : stored) {
    if (!key.ends_with(suffix)) continue;
    const auto number = parse_number<Index>(key.substr(0, key.size() - suffix.size()));
    if (number) keys_by_number[*number] = key;
  }
  if (keys_by_number.empty()) return {};
  return stored.extract(keys_by_number.begin()->second);
}

template <class T>
void restore_field(const std::string& source, const StoredValues::node_type& entry,
                   std::vector<T>& field) {
  const auto* values = std::get_if<std::vector<T>>(&entry.mapped());
  require(values != nullptr, "{}: checkpoint tensor {} has the wrong data type, expected {}",
          source, entry.key(), std::is_same_v<T, float> ? "F32" : "I64");
  require(field.empty() || field.size() == values->size(),
          "{}: checkpoint tensor {} has {} values, expected {}", source, entry.key(),
          values->size(), field.size());
  field.assign(values->begin(), values->end());  // preserves the capacity that the owner reserved
}

}  // namespace

void Checkpoint::save(const std::function<void(const Fields&)>& write) {
  const std::scoped_lock lock(mutex_);
  if (!is_dirty_ || is_closed_) return;
  Fields fields = active_;
  for (auto& [key, values] : stored_) {
    fields[key] = std::visit([](auto& vector) { return Field(&vector); }, values);
  }
  write(fields);
  is_dirty_ = false;
}

bool Checkpoint::claim_snapshot() {
  const auto now = std::chrono::steady_clock::now();
  if (now - last_snapshot_ < save_interval_ / 2) return false;
  last_snapshot_ = now;
  return true;
}

bool Checkpoint::is_closed() {
  const std::scoped_lock lock(mutex_);
  return is_closed_;
}

CheckpointScope::CheckpointScope(Checkpoint* checkpoint, const std::string& name)
    : checkpoint_(checkpoint) {
  if (checkpoint_ == nullptr) return;
  parent_path_ = std::exchange(checkpoint_->scope_path_, checkpoint_->scope_path_ + name + "/");
}

CheckpointScope::~CheckpointScope() {
  if (checkpoint_ != nullptr) checkpoint_->scope_path_ = std::move(parent_path_);
}

Stage::Stage(Checkpoint* checkpoint, const std::string& name, const Checkpoint::Fields& fields)
    : checkpoint_(checkpoint),
      path_(checkpoint != nullptr ? checkpoint->scope_path_ + name : name) {
  if (checkpoint_ == nullptr) return;
  const std::scoped_lock lock(checkpoint_->mutex_);
  if (!checkpoint_->stage_paths_.insert(path_).second) {
    throw std::logic_error(fmt::format(
        "checkpoint stage {} is used twice; open a CheckpointScope for each use", path_));
  }
  StoredValues& stored = checkpoint_->stored_;
  Checkpoint::Fields fields_by_key;
  std::size_t restored_count = 0;
  for (const auto& [field_name, field] : fields) {
    const std::string& key = keys_.emplace_back(fmt::format("{}.{}", path_, field_name));
    fields_by_key[key] = field;
    auto entry = stored.extract(key);
    if (!entry) entry = extract_numbered_entry(stored, fmt::format(".{}.{}", name, field_name));
    if (!entry) continue;
    std::visit([&](auto* vector) { restore_field(checkpoint_->source_, entry, *vector); }, field);
    ++restored_count;
  }
  require_consistent(restored_count == 0 || restored_count == fields.size());
  checkpoint_->active_.merge(fields_by_key);
}

Stage::~Stage() {
  if (checkpoint_ == nullptr) return;
  const std::scoped_lock lock(checkpoint_->mutex_);
  for (const std::string& key : keys_) {
    std::visit([&](auto* values) { checkpoint_->stored_[key] = std::move(*values); },
               checkpoint_->active_.extract(key).mapped());
  }
}

void Stage::update(const std::function<void()>& modify) {
  if (checkpoint_ == nullptr) return modify();
  const std::scoped_lock lock(checkpoint_->mutex_);
  checkpoint_->is_dirty_ = false;  // if `modify` throws, the partial update must not be saved
  modify();
  checkpoint_->is_dirty_ = true;
}

void Stage::close() {
  if (checkpoint_ == nullptr) return;
  const std::scoped_lock lock(checkpoint_->mutex_);
  for (const std::string& key : std::exchange(keys_, {})) checkpoint_->active_.erase(key);
  checkpoint_->is_closed_ = true;
}

void Stage::require_consistent(bool is_consistent) const {
  require(is_consistent, "{}: is corrupt: the tensors of stage {} are inconsistent with this run",
          checkpoint_ != nullptr ? checkpoint_->source_ : "the checkpoint", path_);
}

}  // namespace skytape
