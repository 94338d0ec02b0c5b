#include "io/flac_stream.h"

#include <FLAC/stream_decoder.h>

#include <algorithm>
#include <cstdint>
#include <exception>
#include <vector>

#include "base/error.h"

namespace skytape {

class FlacStream::Decoder {
 public:
  Decoder(ReadBytes read_bytes, Index byte_count, std::string name)
      : read_bytes_(std::move(read_bytes)), byte_count_(byte_count), name_(std::move(name)) {
    if (!handle_ || FLAC__stream_decoder_init_stream(handle_.get(), on_read, on_seek, on_tell,
                                                     on_length, on_eof, on_frame, nullptr, on_error,
                                                     this) != FLAC__STREAM_DECODER_INIT_STATUS_OK) {
      throw std::bad_alloc();
    }
  }

  void read(Index first, std::span<double> values) {
    while (!values.empty()) {
      if (first < frame_first_ || first >= frame_first_ + std::ssize(frame_)) decode_frame(first);
      const Index count = std::min(std::ssize(values), frame_first_ + std::ssize(frame_) - first);
      std::copy_n(frame_.begin() + (first - frame_first_), count, values.begin());
      values = values.subspan(count);
      first += count;
    }
  }

 private:
  void decode_frame(Index first) {
    const bool is_next = first == frame_first_ + std::ssize(frame_);
    frame_.clear();
    FLAC__StreamDecoder* handle = handle_.get();
    const bool succeeded = FLAC__stream_decoder_process_until_end_of_metadata(handle) != 0 &&
                           (is_next ? FLAC__stream_decoder_process_single(handle)
                                    : FLAC__stream_decoder_seek_absolute(handle, first)) != 0;
    if (failure_) std::rethrow_exception(failure_);
    // A damaged frame is skipped or replaced by zeros. A seek also loses sync on valid streams.
    require(succeeded && !frame_.empty() && frame_first_ == first && !(is_next && has_error_),
            "{}: the FLAC stream is damaged or truncated at sample {}", name_, first);
    has_error_ = false;
  }

  static Decoder& get_self(void* self) { return *static_cast<Decoder*>(self); }

  static FLAC__StreamDecoderReadStatus on_read(const FLAC__StreamDecoder* /*handle*/,
                                               FLAC__byte* buffer, std::size_t* size, void* data) {
    Decoder& self = get_self(data);
    *size = std::clamp<Index>(self.byte_count_ - self.position_, 0, static_cast<Index>(*size));
    if (*size == 0) return FLAC__STREAM_DECODER_READ_STATUS_END_OF_STREAM;
    try {
      self.read_bytes_(self.position_, {reinterpret_cast<char*>(buffer), *size});
    } catch (...) {  // it must not unwind through the C library
      self.failure_ = std::current_exception();
      return FLAC__STREAM_DECODER_READ_STATUS_ABORT;
    }
    self.position_ += static_cast<Index>(*size);
    return FLAC__STREAM_DECODER_READ_STATUS_CONTINUE;
  }

  static FLAC__StreamDecoderSeekStatus on_seek(const FLAC__StreamDecoder* /*handle*/,
                                               FLAC__uint64 offset, void* data) {
    get_self(data).position_ = static_cast<Index>(offset);
    return FLAC__STREAM_DECODER_SEEK_STATUS_OK;
  }

  static FLAC__StreamDecoderTellStatus on_tell(const FLAC__StreamDecoder* /*handle*/,
                                               FLAC__uint64* offset, void* data) {
    *offset = get_self(data).position_;
    return FLAC__STREAM_DECODER_TELL_STATUS_OK;
  }

  static FLAC__StreamDecoderLengthStatus on_length(const FLAC__StreamDecoder* /*handle*/,
                                                   FLAC__uint64* length, void* data) {
    *length = get_self(data).byte_count_;
    return FLAC__STREAM_DECODER_LENGTH_STATUS_OK;
  }

  static FLAC__bool on_eof(const FLAC__StreamDecoder* /*handle*/, void* data) {
    return get_self(data).position_ >= get_self(data).byte_count_ ? 1 : 0;
  }

  static FLAC__StreamDecoderWriteStatus on_frame(const FLAC__StreamDecoder* /*handle*/,
                                                 const FLAC__Frame* frame,
                                                 const FLAC__int32* const* channels, void* data) {
    Decoder& self = get_self(data);
    const FLAC__FrameHeader& header = frame->header;
    if (header.channels > 2) return FLAC__STREAM_DECODER_WRITE_STATUS_ABORT;
    self.frame_first_ = static_cast<Index>(header.number.sample_number);
    self.frame_.assign(channels[0], channels[0] + header.blocksize);
    for (std::size_t i = 0; header.channels == 2 && i < header.blocksize; ++i) {
      self.frame_[i] = 0x1p32 * channels[1][i] + static_cast<std::uint32_t>(channels[0][i]);
    }
    return FLAC__STREAM_DECODER_WRITE_STATUS_CONTINUE;
  }

  static void on_error(const FLAC__StreamDecoder* /*handle*/,
                       FLAC__StreamDecoderErrorStatus /*status*/, void* data) {
    get_self(data).has_error_ = true;
  }

  ReadBytes read_bytes_;
  Index byte_count_, position_ = 0;
  std::string name_;
  std::vector<double> frame_;
  Index frame_first_ = 0;
  bool has_error_ = false;
  std::exception_ptr failure_;
  std::unique_ptr<FLAC__StreamDecoder, void (*)(FLAC__StreamDecoder*)> handle_{
      FLAC__stream_decoder_new(), FLAC__stream_decoder_delete};
};

FlacStream::FlacStream(ReadBytes read_bytes, Index byte_count, std::string name)
    : decoder_(std::make_unique<Decoder>(std::move(read_bytes), byte_count, std::move(name))) {}
FlacStream::FlacStream(FlacStream&&) noexcept = default;
FlacStream::~FlacStream() = default;

void FlacStream::read(Index first, std::span<double> values) { decoder_->read(first, values); }

}  // namespace skytape
