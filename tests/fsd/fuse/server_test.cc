// What the adapter tells the tracker, and when its answers leave.
#include <sys/stat.h>

#include <map>

#include "fsd/fuse/listing_offsets.h"
#include "tests/fsd/fuse/server_fixture.h"

namespace xsync::fuse {
namespace {

using tracker::Reveals;

TEST_F(ServerTest, AnEarlyAnswerAsksForNoCommit) {
  make_directory("early");
  EXPECT_EQ(reveals(FUSE_FSYNCDIR, kRootIno, bytes_of(fuse_fsync_in{})), Reveals::kChange);
  EXPECT_EQ(tracking_.last().newest, fs_->newest());
  EXPECT_LT(fs_->durable(), fs_->newest());
}

TEST_F(ServerTest, ALateAnswerLeavesOnlyOnceItIsDurable) {
  tracking_.late = true;
  for (int round = 0; round < 20; ++round) {
    make_directory(std::to_string(round));
    ASSERT_GE(fs_->durable(), tracking_.last().newest);
  }
}

TEST_F(ServerTest, TheLastPartOfALateWriteStartsItsCommit) {
  const Ino file = fs_->make(kRootIno, "file", {.mode = S_IFREG})->ino;
  tracking_.late_end = 6;
  call(FUSE_WRITE, file, bytes_of(fuse_write_in{.offset = 0, .size = 3}), "abc");
  call(FUSE_WRITE, file, bytes_of(fuse_write_in{.offset = 3, .size = 3}), "def");
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (fs_->durable() < fs_->newest() && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
  EXPECT_EQ(fs_->durable(), fs_->newest());
  EXPECT_EQ(fs_->stats().commits.whole.count, 1U);
}

TEST_F(ServerTest, TellsTheTrackerWhatEachAnswerReveals) {
  const Ino directory = make_directory("name");
  EXPECT_EQ(tracking_.last().reveals, Reveals::kChange);
  EXPECT_EQ(reveals(FUSE_MKDIR, kRootIno, bytes_of(fuse_mkdir_in{}), "name"), Reveals::kNames);
  EXPECT_EQ(reveals(FUSE_LOOKUP, kRootIno, {}, "absent"), Reveals::kNames);
  EXPECT_EQ(reveals(FUSE_STATFS, kRootIno, {}), Reveals::kNames);
  EXPECT_EQ(reveals(FUSE_GETATTR, directory, bytes_of(fuse_getattr_in{})), Reveals::kInode);
}

TEST_F(ServerTest, TellsTheTrackerOfLinksThatMayLeave) {
  const std::initializer_list<std::pair<std::string, bool>> targets = {
      {"/etc", true}, {"..", true}, {"../a", true}, {"a/..", true}, {"a/../b", true}, {"a/b", false}, {"a..b", false}};
  for (const auto& [target, leaves] : targets) {
    const Ino link{call(FUSE_SYMLINK, kRootIno, std::to_string(unique_) + '\0', target).entry.nodeid};
    EXPECT_EQ(reveals(FUSE_READLINK, link, {}), leaves ? Reveals::kLeavingLink : Reveals::kInode) << target;
  }
}

TEST_F(ServerTest, ALookupShowsTheChangesToWhatItFinds) {
  const Ino directory = make_directory("name");
  tracking_.late = true;
  call(FUSE_FSYNCDIR, kRootIno, bytes_of(fuse_fsync_in{}));
  tracking_.late = false;
  call(FUSE_SETATTR, directory, bytes_of(fuse_setattr_in{.valid = FATTR_MODE, .mode = 0700}));
  call(FUSE_LOOKUP, kRootIno, {}, "absent");
  EXPECT_LE(tracking_.last().shown, fs_->durable());
  call(FUSE_LOOKUP, kRootIno, {}, "name");
  EXPECT_GT(tracking_.last().shown, fs_->durable());
}

// About one pair of names in 2^31 is too close together for a short offset.
TEST_F(ServerTest, EveryOffsetResumesAtTheNextEntryWhereHashesAreClose) {
  const auto step_of = [](const auto& entry) { return listing::short_form(entry.first); };
  const Ino file = fs_->make(kRootIno, "file", {.mode = S_IFREG})->ino;
  std::map<uint64_t, std::string> names;  // by the engine's offset of the next one
  auto close = names.end();
  for (int round = 0; close == names.end(); ++round) {
    for (int count = 0; count < 20000; ++count) {
      ASSERT_TRUE(fs_->link(file, kRootIno, std::to_string(round * 20000 + count)));
    }
    ASSERT_TRUE(fs_->readdir(kRootIno, 0, [&](const DirEntry& entry) {
      names[entry.next_offset] = entry.name;
      return true;
    }));
    close = std::ranges::adjacent_find(names, {}, step_of);
  }

  uint64_t offset = listing::long_form(std::prev(close, 2)->first);
  for (auto expected = std::prev(close); expected != std::next(close, 3); ++expected) {
    const fuse_read_in one_entry{.offset = offset, .size = FUSE_NAME_OFFSET + 8};
    const Answer answer = call(FUSE_READDIR, kRootIno, bytes_of(one_entry));
    const std::string_view record = bytes_of(answer.entry);
    std::memcpy(&offset, &record[offsetof(fuse_dirent, off)], sizeof offset);
    EXPECT_STREQ(&record[FUSE_NAME_OFFSET], expected->second.c_str());
    EXPECT_EQ(offset >= listing::kFirstLong, expected == close);
  }
}

TEST_F(ServerTest, SaysWhoCausedACommitAndWithWhichPath) {
  const Ino outer = make_directory("outer");
  const Ino inner{call(FUSE_MKDIR, outer, bytes_of(fuse_mkdir_in{}), "inner").entry.nodeid};
  call(FUSE_RENAME, kRootIno, bytes_of(fuse_rename_in{raw(kRootIno)}), std::string("outer") + '\0' + "moved");
  tracking_.late = true;
  call(FUSE_SETATTR, inner, bytes_of(fuse_setattr_in{.valid = FATTR_MODE}));
  const std::lock_guard lock(causes_mutex_);
  EXPECT_EQ(causes_,
            (std::vector<std::string>{"changed: fuse_test mkdir outer", "waited: fuse_test setattr moved/inner"}));
}

TEST_F(ServerTest, AnUnlinkedInodeLivesUntilItsLastReferenceIsForgotten) {
  const Ino directory = make_directory("name");
  call(FUSE_LOOKUP, kRootIno, {}, "name");
  call(FUSE_RMDIR, kRootIno, {}, "name");
  for (const int error : {0, -ESTALE}) {
    send(FUSE_FORGET, directory, bytes_of(fuse_forget_in{1}));
    EXPECT_EQ(call(FUSE_GETATTR, directory, bytes_of(fuse_getattr_in{})).header.error, error);
  }
}

}  // namespace
}  // namespace xsync::fuse
