// Takes one request to its operation, by way of libfuse. libfuse never touches the device: the Server reads the
// requests, and the answers go to the Outbox.
#pragma once

#include <memory>

#include "fsd/fuse/ops.h"
#include "fsd/fuse/shared_state.h"

namespace xsync::fuse {

class Session {
 public:
  // Takes up the connection where `state` says that an earlier daemon left it.
  Session(Context& context, const SharedState& state);

  bool initialized() const { return initialized_; }

  // Applies the request, and gives its answer to the Outbox.
  void handle(const Message& request);

 private:
  void dispatch(const Message& request);
  void answer_sync();
  void answer_init(const Message& request);
  void initialize_library(const fuse_init_in& offer);
  void pass_to_library(std::span<char> bytes);

  Context& context_;
  const SharedState& state_;
  const bool fault_apply_twice_;
  std::unique_ptr<fuse_session, decltype(&fuse_session_destroy)> library_;
  bool initialized_ = false;
};

}  // namespace xsync::fuse
