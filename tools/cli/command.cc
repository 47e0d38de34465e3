#include "tools/cli/command.h"

#include <fmt/core.h>

#include <CLI/CLI.hpp>

namespace xsync::cli {

Command Command::subcommand(const std::string& name, const std::string& summary) {
  return {app_->add_subcommand(name, summary)->footer(""), chosen_};
}

Command& Command::flag(const std::string& names, bool& value, const std::string& help) {
  app_->add_flag(names, value, help);
  return *this;
}

Command& Command::option(const std::string& names, const std::string& placeholder, std::string& value,
                         const std::string& help) {
  app_->add_option(names, value, help)->type_name(placeholder)->capture_default_str();
  return *this;
}

Command& Command::option(const std::string& names, const std::string& placeholder, uint64_t& value,
                         const std::string& help) {
  const auto whole = [](const std::string& text) {
    const bool digits = !text.empty() && text.find_first_not_of("0123456789") == std::string::npos;
    return digits ? std::string() : fmt::format("'{}' is not a whole number", text);
  };
  app_->add_option(names, value, help)->type_name(placeholder)->check(whole)->capture_default_str();
  return *this;
}

Command& Command::option(const std::string& names, const std::string& placeholder, double& value,
                         const std::string& help) {
  app_->add_option(names, value, help)->type_name(placeholder)->capture_default_str();
  return *this;
}

Command& Command::option(const std::string& names, const std::string& placeholder, std::vector<std::string>& values,
                         const std::string& help) {
  app_->add_option(names, values, help)->type_name(placeholder)->allow_extra_args(false);
  return *this;
}

Command& Command::argument(const std::string& name, std::string& value, const std::string& help) {
  app_->add_option(name, value, help)->type_name("")->required();
  return *this;
}

Command& Command::optional_argument(const std::string& name, std::string& value, const std::string& help) {
  app_->add_option(name, value, help)->type_name("");
  return *this;
}

Command& Command::rest(const std::string& name, std::vector<std::string>& words, const std::string& help) {
  // CLI11 would split a word in square brackets at its commas, so the words are taken as they were parsed.
  app_->add_option(name, help)
      ->type_name("")
      ->expected(0, CLI::detail::expected_max_vector_size)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->allow_extra_args(false)
      ->each([&words](const std::string& word) { words.push_back(word); });
  app_->positionals_at_end();
  return *this;
}

Command& Command::examples(const std::string& text) {
  app_->footer("Examples:\n" + text);
  return *this;
}

void Command::action(Action action) {
  app_->callback([chosen = chosen_, run = std::move(action)] {
    // A subcommand's callback runs before its parent's, and wins.
    if (!*chosen) *chosen = run;
  });
}

int Command::main(int argc, char** argv, const std::function<void(Command&)>& define) {
  try {
    CLI::App app("An externally synchronous file system: as safe as a sync mount, without the wait.", "xsync");
    app.set_version_flag("--version", "xsync " XSYNC_VERSION);
    app.require_subcommand(0, 1);
    Action chosen;
    Command root(&app, &chosen);
    define(root);
    try {
      app.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app.exit(error) == 0 ? 0 : static_cast<int>(ExitCode::kUsage);
    }
    if (chosen) return static_cast<int>(chosen());
    fmt::print(stderr, "{}", app.help());
    return static_cast<int>(ExitCode::kUsage);
  } catch (const Failure& failure) {
    fmt::print(stderr, "xsync: {}\n", failure.what());
    return static_cast<int>(failure.code());
  } catch (const std::exception& error) {
    fmt::print(stderr, "xsync: {}\n", error.what());
    return static_cast<int>(ExitCode::kSystem);
  }
}

}  // namespace xsync::cli
