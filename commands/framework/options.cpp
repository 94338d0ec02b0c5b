#include "commands/framework/options.h"

#include <ranges>

namespace skytape {

Option& Option::add_condition(const std::string& text, const std::function<bool()>& predicate) {
  condition += (condition.empty() ? "" : ", ") + text;
  is_applicable = [predicate, previous = is_applicable] { return previous() && predicate(); };
  return *this;
}

std::string Option::get_parameter_name() const {
  std::string key = get_key();
  std::ranges::replace(key, '-', '_');
  return key;
}

void Options::add_group(const std::string& text, const std::function<bool()>& predicate,
                        const std::function<void()>& declare) {
  const std::size_t first = options_.size();
  declare();
  for (Option& option : options_ | std::views::drop(first)) option.add_condition(text, predicate);
}

Option& Options::find(const std::string& name) {
  const auto option = std::ranges::find(options_, normalise_key(name), &Option::get_key);
  require(option != options_.end(), "this command has no option '{}'", name);
  return *option;
}

void Options::read_config(const std::string& path) {
  for (const auto& [name, values] : read_settings(path)) {
    try {
      require(normalise_key(name) != "config", "this command has no option '{}'", name);
      const Option& option = find(name);
      if (option.is_given || values.empty()) continue;
      std::ranges::for_each(option.is_repeated ? values : std::vector{join(values, ",")},
                            option.set_from_text);
    } catch (const InputError& error) {
      reject("{}: {}", path, error.what());
    }
  }
}

void Options::validate() const {
  for (const Option& option : options_) {
    require(option.is_given || !option.is_required, "`{}` is required",
            option.get_parameter_name());
  }
  for (const Option& option : options_) {
    require(!option.is_given || option.is_applicable(), "`{}` applies only {}",
            option.get_parameter_name(), option.condition);
  }
}

}  // namespace skytape
