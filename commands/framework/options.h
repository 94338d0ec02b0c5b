#pragma once

// A command's options, declared once for the command line, --config, Python and each output's
// header.

#include <any>
#include <cmath>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/choices.h"
#include "base/record.h"
#include "io/input.h"
#include "io/json.h"

namespace skytape {

// Takes a typed value, and the text that stands for a list or an input in the header.
template <class T>
using OptionSetter = std::function<void(const T& value, const std::string& text)>;

struct Option {
  std::string name;  // "--like-this", or "LIKE_THIS" for a positional argument
  std::string value_name;
  std::string help;
  std::any setter;  // an OptionSetter
  std::function<void(const std::string&)> set_from_text;
  std::function<std::optional<Value>()> get_value;
  bool is_flag = false, is_repeated = false, is_required = false, is_given = false;
  bool affects_result = true;      // by more than rounding
  std::vector<std::string> texts;  // as given
  std::function<bool()> is_applicable = [] { return true; };
  std::string condition;

  Option& mark_required(bool required = true) {
    is_required = required;
    return *this;
  }

  // Unless the predicate holds, the option is rejected: "`name` applies only <text>".
  Option& add_condition(const std::string& text, const std::function<bool()>& predicate);

  bool is_positional() const { return !name.starts_with('-'); }

  // Every other option that names a file is an input, which no output may replace.
  bool is_output() const {
    return name == "--output" || name == "--checkpoint" || name == "--removed" ||
           name.starts_with("--save-") || name.starts_with("--plot");
  }

  std::string get_key() const { return normalise_key(name); }  // "like-this"
  std::string get_parameter_name() const;                      // "like_this"
};

template <class T, template <class...> class Template>
inline constexpr bool kIsInstance = false;
template <template <class...> class Template, class... Arguments>
inline constexpr bool kIsInstance<Template<Arguments...>, Template> = true;

template <class T>
T parse_value(std::string_view text, const std::string& parameter) {
  if constexpr (std::is_same_v<T, bool>) {
    require(equals_ignore_case(text, "true") || equals_ignore_case(text, "false"),
            "`{}` takes true or false, not '{}'", parameter, text);
    return equals_ignore_case(text, "true");
  } else if constexpr (std::is_arithmetic_v<T>) {
    const auto value = parse_number<T>(text);
    require(value && std::isfinite(*value), "`{}` takes a {}number, not '{}'", parameter,
            std::is_integral_v<T> ? "whole " : "", text);
    return value.value_or(0);
  } else if constexpr (kIsInstance<T, std::vector>) {
    T values;
    for (const std::string_view item : split(text, ",")) {
      values.push_back(parse_value<typename T::value_type>(trim(item), parameter));
    }
    require(!values.empty(), "`{}` is empty", parameter);
    return values;
  } else if constexpr (kIsInstance<T, std::map>) {
    T pairs;
    for (const std::string& pair : parse_value<std::vector<std::string>>(text, parameter)) {
      const auto items = split(pair, "=");
      require(items.size() == 2, "`{}` takes pairs such as ra=ALPHA, not '{}'", parameter, pair);
      require(pairs.emplace(to_lower_case(std::string(trim(items[0]))), trim(items[1])).second,
              "`{}` names {} twice", parameter, items[0]);
    }
    return pairs;
  } else {
    require(!text.empty(), "`{}` is empty", parameter);
    return std::string(text);
  }
}

class Options {
 public:
  // The target's present value is the default. It is a number, a string, a list of those, an
  // Input, an optional number, or a list of Inputs, for which the option may be repeated.
  template <class T>
  Option& add(const std::string& name, const std::string& value_name, T& target,
              const std::string& help) {
    if constexpr (kIsInstance<T, std::optional>) {
      return add_setter<typename T::value_type>(name, value_name, help,
                                                [&target](const auto& value) { target = value; });
    } else if constexpr (requires { target[0].arrays; }) {
      Option& option = add_setter<typename T::value_type>(
          name, value_name, help, [&target](const auto& input) { target.push_back(input); });
      option.is_repeated = true;
      return option;
    } else {
      return add_setter<T>(
          name, value_name, help, [&target](const T& value) { target = value; },
          make_value(target, ""));
    }
  }

  Option& add_flag(const std::string& name, bool& target, const std::string& help) {
    return add(name, "", target, help);
  }

  // The target is an Enum or an optional one.
  template <class Enum, std::size_t Count, class Target>
  Option& add_choice(const std::string& name, const Choices<Enum, Count>& choices, Target& target,
                     const std::string& help) {
    Option& option = add_setter<std::string>(
        name, choices.join_names(), help,
        [&, this, index = options_.size()](const std::string& text) {
          target = choices.parse(text, fmt::format("`{}`", options_[index].get_parameter_name()));
        });
    option.get_value = [&] {
      return std::optional<Enum>(target).transform(
          [&](Enum choice) { return Value(choices.get_name(choice)); });
    };
    return option;
  }

  template <class T>
  Option& add_setter(const std::string& name, const std::string& value_name,
                     const std::string& help, const std::function<void(const T&)>& assign,
                     const std::optional<Value>& default_value = {}) {
    Option& option = options_.emplace_back(name, value_name, help);
    const auto current = std::make_shared<std::optional<Value>>(default_value);
    const OptionSetter<T> setter = [&option, assign, current](const T& value,
                                                              const std::string& text) {
      assign(value);
      option.texts.push_back(text);
      *current = make_value(value, join(option.texts, ", "));
      option.is_given = current->has_value();
    };
    option.setter = setter;
    option.set_from_text = [&option, setter](const std::string& text) {
      setter(parse_value<T>(text, option.get_parameter_name()), text);
    };
    option.get_value = [current] { return *current; };
    option.is_flag = std::is_same_v<T, bool>;
    return option;
  }

  // Calls declare(), and adds a condition to each option that it declares.
  void add_group(const std::string& text, const std::function<bool()>& predicate,
                 const std::function<void()>& declare);

  std::deque<Option>& items() { return options_; }
  const std::deque<Option>& items() const { return options_; }
  Option& find(const std::string& name);

  // Sets the options that a JSON file names, unless those are given already.
  void read_config(const std::string& path);

  // Rejects options that are missing, or that are given but do not apply.
  void validate() const;

  // For each input in memory, by its label: a function that computes the CRC of its contents.
  std::map<std::string, std::function<std::uint32_t()>> array_digests;

 private:
  // What the header records: std::nullopt for an unset flag or an empty value.
  template <class T>
  static std::optional<Value> make_value(const T& value, const std::string& text) {
    if constexpr (std::is_constructible_v<Value, T>) {
      const Value scalar = value;
      return scalar == Value(false) || scalar == Value("") ? std::nullopt : std::optional(scalar);
    } else if constexpr (kIsInstance<T, std::vector>) {
      return make_value(text.empty() ? join(value, ",") : text, "");
    } else {
      return make_value(text, "");
    }
  }

  std::deque<Option> options_;
};

}  // namespace skytape
