// The module skytape._core, which sets a command's typed parameters and runs it.

#include <future>

#include "base/interruption.h"
#include "commands/commands.h"
#include "commands/framework/job.h"
#include "commands/framework/progress_meter.h"
#include "python/conversions.h"

namespace skytape {
namespace {

Command find_command(const std::string& name) {
  const std::vector<Command> commands = list_commands();
  const auto command = std::ranges::find(commands, name, &Command::name);
  require(command != commands.end(), "there is no command '{}'", name);
  return *command;
}

// Messages from the job's threads, which Python's thread prints.
class MessageQueue {
 public:
  Logger make_logger(bool is_terminal) {
    const auto print = [this](const std::string& text) { push(text_, text); };
    return {[=] { return ProgressMeter(print, is_terminal); },
            [=](const std::string& text) { print(text + "\n"); },
            [this](const std::string& text) { push(warnings_, text); }};
  }

  void print_to(const nb::callable& print) {
    std::unique_lock lock(mutex_);
    const std::vector<std::string> texts = std::exchange(text_, {});
    lock.unlock();
    for (const std::string& text : texts) print(to_python(text));
  }

  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  void push(std::vector<std::string>& queue, const std::string& text) {
    const std::scoped_lock lock(mutex_);
    queue.push_back(text);
  }

  std::mutex mutex_;
  std::vector<std::string> text_, warnings_;
};

// On its own thread, the job leaves Python's thread free for Ctrl-C, and OpenMP's threads end
// with the job, which keeps the process safe to fork.
Record run_on_worker_thread(Job& job, MessageQueue& messages, const nb::callable& print,
                            bool is_terminal) {
  std::atomic<bool> stop = false;
  std::future<Record> report = std::async(std::launch::async, [&] {
    cancellation_flag = &stop;
    return job.run({}, messages.make_logger(is_terminal));
  });
  const auto wait_for_completion = [&] {
    const nb::gil_scoped_release released;
    return report.wait_for(std::chrono::milliseconds(50)) == std::future_status::ready;
  };
  try {
    for (bool is_done = false; !is_done; messages.print_to(print)) {
      is_done = wait_for_completion();
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
    }
  } catch (...) {
    stop = true;
    while (!wait_for_completion()) continue;
    throw;
  }
  return report.get();
}

// Each argument is a list of values, with several only for an option that may be repeated.
nb::tuple run_command(const std::string& name, const std::map<std::string, nb::list>& arguments,
                      const nb::callable& print, bool is_terminal) {
  MessageQueue messages;
  Job job(find_command(name));
  Options& options = job.options();
  for (const auto& [parameter, values] : arguments) {
    for (const nb::handle value : values) set_option(options, options.find(parameter), value);
  }
  options.find("output").is_given = true;  // without a path, the job keeps its result
  const Record summary = run_on_worker_thread(job, messages, print, is_terminal);
  nb::list warnings;
  for (const std::string& text : messages.warnings()) warnings.append(to_python(text));
  return nb::make_tuple(to_python(job.result()), to_python(summary), warnings);
}

void write_output(const nb::bytes& path, const std::string& kind, nb::handle dataset,
                  bool overwrite) {
  OutputFile output({path.c_str(), path.size()}, overwrite);
  write_dataset(output.staging_path(), kind, Dataset(dataset));
  output.commit();
}

// The fields of skytape._parameters.Parameter for each option.
nb::list list_parameters(const std::string& command) {
  nb::list parameters;
  for (Job job(find_command(command)); const Option& option : job.options().items()) {
    parameters.append(nb::make_tuple(option.get_parameter_name(), get_annotation(option),
                                     option.value_name, option.is_repeated, option.is_required,
                                     option.get_value(), option.help, option.condition));
  }
  return parameters;
}

}  // namespace
}  // namespace skytape

NB_MODULE(_core, module) {
  using namespace skytape;
  static const nb::handle input_error =
      PyErr_NewException("skytape.InputError", PyExc_ValueError, nullptr);
  module.attr("InputError") = input_error;
  nb::register_exception_translator([](const std::exception_ptr& exception, void* /*payload*/) {
    try {
      std::rethrow_exception(exception);
    } catch (const InputError& error) {
      PyErr_SetObject(input_error.ptr(), to_python(std::string(error.what())).ptr());
    } catch (const WriteError& error) {
      PyErr_SetObject(PyExc_OSError, to_python(std::string(error.what())).ptr());
    }
  });
  module.attr("version") = get_version();
  module.def("run_command", &run_command);
  module.def("write_output", &write_output);
  module.def("list_parameters", &list_parameters);
}
