#include "cli/program.h"

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <sstream>

#include "cli/launcher.h"
#include "cli/signals.h"
#include "commands/commands.h"
#include "commands/framework/progress_meter.h"

namespace skytape {
namespace {

constexpr int kBadInput = 2;
constexpr int kFailure = 1;

// The library writes a parameter as `like_this`. The command line spells it --like-this, or
// LIKE_THIS if it is positional. Text that the user typed stays as it is.
class ParameterSpelling {
 public:
  explicit ParameterSpelling(std::span<char*> arguments) : arguments_(join(arguments, " ")) {}

  // The running command's options take precedence over other commands'.
  void select_command(const Command& command) { commands_.insert(commands_.begin(), command); }

  std::string operator()(std::string text) const {
    for (const Command& command : commands_) {
      if (!text.contains('`')) break;
      for (Job job(command); const Option& option : job.options().items()) {
        const std::string marked = fmt::format("`{}`", option.get_parameter_name());
        while (text.contains(marked) && !arguments_.contains(marked)) {
          text.replace(text.find(marked), marked.size(), option.name);
        }
      }
    }
    return text;
  }

 private:
  std::string arguments_;
  std::vector<Command> commands_ = list_commands();
};

void add_to_parser(CLI::App& parser, const Option& option) {
  const auto& set = option.set_from_text;
  std::string help = option.help;
  if (!option.condition.empty()) help += fmt::format(" (only {})", option.condition);
  if (const auto value = option.get_value()) help += fmt::format(" [{}]", to_exact_string(*value));
  const std::string names = option.name == "--output" ? "-o,--output" : option.name;
  if (option.is_flag) {
    parser.add_flag_callback(names, [set] { set("true"); }, help);
  } else if (option.is_repeated) {
    parser
        .add_option_function<std::vector<std::string>>(
            names, [set](const auto& texts) { std::ranges::for_each(texts, set); }, help)
        ->type_name(option.value_name)
        ->allow_extra_args(option.is_positional());
  } else {
    parser.add_option_function<std::string>(names, set, help)->type_name(option.value_name);
  }
}

void print_output(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw WriteError("standard output", std::generic_category().message(errno));
  }
}

void print_report(const Job& job, Record report, const ParameterSpelling& spell) {
  std::string text;
  for (auto& [name, value] : report) {
    if (auto* words = std::get_if<std::string>(&value)) *words = spell(*words);
    const auto* number = std::get_if<double>(&value);
    text +=
        fmt::format("{:>26}  {}\n", name,
                    number != nullptr ? fmt::format("{:.6g}", *number) : to_exact_string(value));
  }
  if (job.prints_json()) print_output(to_json(report) + "\n");
  if (job.is_quiet() || job.prints_json()) return;
  job.output_kind() == OutputKind::kReport ? print_output(text) : print_diagnostic(text);
}

Logger make_logger(const std::string& name, const ParameterSpelling& spell) {
  const auto note = [=](const std::string& text) {
    print_diagnostic(fmt::format("{}: {}\n", name, spell(text)));
  };
  return {[] { return ProgressMeter(print_diagnostic, isatty(STDERR_FILENO) != 0); }, note,
          [=](const std::string& text) { note("warning: " + text); }};
}

void parse_and_run(const std::string& name, const std::string& description,
                   std::span<char*> arguments, const ProcessTopology& topology,
                   ParameterSpelling& spell) {
  std::vector<Command> commands = list_commands();
  std::erase_if(commands, [&](const Command& command) { return command.program != name; });
  const auto format_example = [&](const Command& command) {
    return fmt::format("Example:\n  {} {} {}", name, command.name, command.example);
  };
  CLI::App program(description, name);
  program.set_version_flag("--version", "Skytape " + get_version());
  program.require_subcommand(0, 1);
  program.footer(format_example(commands.front()));
  std::deque<Job> jobs;
  for (const Command& command : commands) {
    CLI::App* parser = program.add_subcommand(command.name, command.description);
    parser->footer(format_example(command));
    parser->preparse_callback([&](std::size_t /*count*/) { spell.select_command(command); });
    for (const Option& option : jobs.emplace_back(command).options().items()) {
      add_to_parser(*parser, option);
    }
  }
  try {
    program.parse(static_cast<int>(arguments.size()), arguments.data());
  } catch (const CLI::ParseError& error) {
    std::ostringstream text;
    const int status = program.exit(error, text, text);
    require(status == 0, "{}", trim(text.view(), "\n"));
    if (topology.ranks.is_root()) print_output(spell(text.str()));
    return;
  }
  for (std::size_t i = 0; i < commands.size(); ++i) {
    if (!program.got_subcommand(commands[i].name)) continue;
    const StopOnSignal signal_guard(jobs[i]);
    const Record report = jobs[i].run(topology, make_logger(name, spell));
    if (topology.ranks.is_root()) print_report(jobs[i], report, spell);
    return;
  }
  reject("name a command\n{}", program.help());
}

}  // namespace

int run_program(const std::string& name, const std::string& description, int argc, char** argv) {
  block_signals();
  const std::span arguments(argv, argc);
  const bool is_help_request = std::ranges::any_of(arguments, [](std::string_view argument) {
    return argument == "--help" || argument == "-h" || argument == "--version";
  });
  ParameterSpelling spell(arguments);
  return run_on_ranks(name, is_help_request, [&](const ProcessTopology& topology) -> ExitStatus {
    try {
      parse_and_run(name, description, arguments, topology, spell);
      return {};
    } catch (const RemoteRankError&) {
      return {};
    } catch (const InputError& error) {
      return {kBadInput, spell(error.what())};
    } catch (const OutOfMemory& error) {
      return {kFailure, spell(error.what())};
    } catch (const std::bad_alloc&) {
      return {kFailure, "out of memory"};
    } catch (const std::exception& error) {
      return {kFailure, spell(error.what())};
    }
  });
}

}  // namespace skytape
