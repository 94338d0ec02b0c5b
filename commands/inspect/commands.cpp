#include "commands/inspect/commands.h"

#include "commands/framework/job.h"
#include "commands/inspect/file_kind.h"

namespace skytape {

static void write_png(const std::string& path, const Plot& plot) {
  std::visit([&](const auto& alternative) { write_png(path, alternative); }, plot);
}

namespace {

Action declare_info(Job& job) {
  const auto path = std::make_shared<std::string>();
  job.set_output_kind(OutputKind::kReport);
  job.options().add("FILE", "", *path, "Any file that Skytape reads or writes").mark_required();
  return [&job, path] {
    const IdentifiedFile file = identify_file(*path);
    job.save_plot([&] { return plot_file(file, {}); });
    return describe_file(file);
  };
}

Action declare_plot(Job& job) {
  const auto path = std::make_shared<std::string>();
  const auto selection = std::make_shared<PlotSelection>();
  job.set_output_kind(OutputKind::kPlot);
  Options& options = job.options();
  options.add("FILE", "", *path, "Any file that Skytape reads or writes").mark_required();
  options.add("--part", "NAME", selection->part,
              "A FITS image or table such as SNR or DIFF1_2, an HDF5 group or array, or a tensor");
  options.add("--map", "N", selection->map, "The index of a map in a cube, from 1");
  return [=, &job] {
    const IdentifiedFile file = identify_file(*path);
    require(file.part.empty() || !selection->part, "{}: names a part, and so does `part`; omit one",
            *path);
    const Plot plot = plot_file(file, *selection);
    write_png(job.staged_output(), plot);
    return Record{
        {"file_kind", kFileKinds.get_name(file.kind)},
        {"title", std::visit([](const auto& alternative) { return alternative.title; }, plot)}};
  };
}

}  // namespace

std::vector<Command> list_inspection_commands() {
  return {{"s3data", "info", "Describe the contents of a file", "kappa.fits", declare_info},
          {"s3data", "plot", "Plot the contents of a file", "kappa.fits --part SNR -o snr.png",
           declare_plot}};
}

}  // namespace skytape
