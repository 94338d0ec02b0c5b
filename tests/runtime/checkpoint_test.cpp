#include "cluster/checkpoint.h"

#include <gtest/gtest.h>

#include "base/error.h"

namespace skytape::testing {
namespace {

using SavedValues = std::map<std::string, Checkpoint::Values>;
using History = std::vector<float>;

// Appends `value` to the stage's restored history, and returns that history.
History run_stage(Checkpoint& checkpoint, const std::string& name, float value) {
  History history;
  Stage stage(&checkpoint, name, {{"x", &history}});
  stage.update([&] { history.push_back(value); });
  return {history};  // a copy, since the stage's destructor moves the vector
}

History run_split(Checkpoint& checkpoint, int number, float value) {
  const CheckpointScope scope(&checkpoint, fmt::format("split-{}", number));
  return run_stage(checkpoint, "training", value);
}

SavedValues save_values(Checkpoint& checkpoint) {
  SavedValues saved;
  checkpoint.save([&](const Checkpoint::Fields& fields) {
    for (const auto& [key, field] : fields) saved[key] = *std::get<History*>(field);
  });
  return saved;
}

TEST(Checkpoint, RestoresStagesByPathWhenOthersAreAddedOrSkipped) {
  Checkpoint first("first", {}, 1);
  run_split(first, 1, 1);
  {
    const CheckpointScope scope(&first, "outer");
    run_split(first, 2, 2);
    run_stage(first, "training", 3);
  }
  run_stage(first, "training", 4);
  const SavedValues saved = save_values(first);
  EXPECT_EQ(saved, (SavedValues{{"split-1/training.x", History{1}},
                                {"outer/split-2/training.x", History{2}},
                                {"outer/training.x", History{3}},
                                {"training.x", History{4}}}));

  Checkpoint resumed("resumed", saved, 1);
  EXPECT_EQ(run_split(resumed, 0, 9), (History{9}));
  EXPECT_EQ(run_stage(resumed, "training", 9), (History{4, 9}));
  EXPECT_EQ(run_split(resumed, 1, 9), (History{1, 9}));
}

TEST(Checkpoint, RejectsADuplicateStagePath) {
  Checkpoint checkpoint("run", {}, 1);
  run_split(checkpoint, 1, 1);
  EXPECT_THROW(run_split(checkpoint, 1, 2), std::logic_error);
  EXPECT_EQ(save_values(checkpoint), (SavedValues{{"split-1/training.x", History{1}}}));
}

TEST(Checkpoint, MigratesNumberedKeysAcrossASecondInterruption) {
  Checkpoint first("format 1",
                   {{"0.minimum.x", History{0}},
                    {"1.training.x", History{1}},
                    {"2.training.x", History{2}},
                    {"10.training.x", History{10}}},
                   1);
  EXPECT_EQ(run_stage(first, "added", 9), (History{9}));
  EXPECT_EQ(run_stage(first, "minimum", 9), (History{0, 9}));
  EXPECT_EQ(run_split(first, 1, 9), (History{1, 9}));

  Checkpoint second("partly migrated", save_values(first), 1);
  EXPECT_EQ(run_split(second, 1, 8), (History{1, 9, 8}));
  EXPECT_EQ(run_split(second, 2, 8), (History{2, 8}));
  EXPECT_EQ(run_split(second, 3, 8), (History{10, 8}));
  EXPECT_EQ(run_split(second, 4, 8), (History{8}));
}

TEST(Checkpoint, RejectsAWrongSizeOrTypeOrAMissingField) {
  History x(2), y;
  for (const SavedValues& saved :
       {SavedValues{{"stage.x", History(3)}, {"stage.y", History()}},
        SavedValues{{"stage.x", std::vector<Index>(2)}, {"stage.y", History()}},
        SavedValues{{"stage.x", History(2)}}}) {
    Checkpoint checkpoint("corrupt", saved, 1);
    EXPECT_THROW(Stage(&checkpoint, "stage", {{"x", &x}, {"y", &y}}), InputError);
  }
}

}  // namespace
}  // namespace skytape::testing
