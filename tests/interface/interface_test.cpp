// The C++ interface that programs may rely on. This stops compiling if a name, an argument or a
// field goes away, or if fields change their order. It is only ever added to.
#include <gtest/gtest.h>

#include <hostlink/hostlink.hpp>

#include <iostream>

namespace hostlink::test {
namespace {

template <class... Values>
void use(const Values&...) {}

[[maybe_unused]] void copies(void* to, const void* from, std::span<float> floats,
                             const array_ref& array, std::span<const array_ref> arrays,
                             CUstream_st* handle) {
  const std::vector<segment> segments{{.dst = to, .src = from, .bytes = 1}};
  const copy_options converting{.convert = true};
  const row_options rows{
      .dst_index = array, .src_index = array, .axis = 0, .convert = true, .stream = handle};
  hostlink::copy(to, from, 1);
  hostlink::copy(to, from, 1, handle);
  hostlink::copy(floats, floats, handle);
  hostlink::copy(segments, handle);
  hostlink::copy(array, array, handle, converting);
  hostlink::copy(arrays, arrays, handle, converting);
  copy_rows(array, array, rows);
  copy_rows(arrays, arrays, rows);
  const transfer t = copy_async(to, from, 1, handle);
  use(transfer(), copy_async(floats, floats, handle), copy_async(segments, handle),
      copy_async(array, array, handle, converting), copy_async(arrays, arrays, handle, converting),
      copy_rows_async(array, array, rows), copy_rows_async(arrays, arrays, rows));
  use(t.done(), t.wait_for(std::chrono::seconds(1)));
  t.wait();
  t.wait_on(handle);
  use(gather(array, array,
             gather_options{.device = 0, .axis = 0, .type = dtype::int8, .stream = handle})
          .data(),
      device_array(
          to_device(array, to_device_options{.device = 0, .type = dtype::int8, .stream = handle}))
          .data(),
      host_array(to_host(array, to_host_options{.type = dtype::int8, .stream = handle})).data());
}

[[maybe_unused]] void arrays(void* data, float* floats) {
  using enum dtype;
  const array_ref a(data, uint8, array_ref::extents{1},
                    array_options{.strides = {1}, .byte_order = std::endian::big});
  use(array_ref(floats, {1}), a.data(), a.type(), a.shape(), a.strides(), a.byte_order(),
      a.read_only(), a.size(), a.size_bytes(), a.in_file(), a.slice(0, 0, 1, 1), a.select(0, 0),
      size_of(uint8), to_string(uint8), dtype_of<float>);
  use(boolean, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16, bfloat16, float32,
      float64, complex32, complex64, complex128, longdouble, clongdouble, float8_e3m4, float8_e4m3,
      float8_e4m3b11fnuz, float8_e4m3fn, float8_e4m3fnuz, float8_e5m2, float8_e5m2fnuz,
      float8_e8m0fnu, float4_e2m1fn_x2);
}

[[maybe_unused]] void allocators(const array_ref& array, std::span<const array_ref> arrays,
                                 const device_allocator& allocator, stream_ref stream) {
  use(allocator(arrays, 0), to_device(array, {.allocator = allocator}).memory(),
      gather(arrays, array, {.allocator = allocator}), load("", {.allocator = allocator}),
      copy_options{.convert = true, .progress = progress_function()}, stream.on(0),
      array.is_row_major(), kind_of(array), memory_range(array), shared_offset(array.data()),
      parse_size("1K", "name"), parse_storage_mode("on", "name"), type_error("").code());
}

[[maybe_unused]] void streams() {
  const stream s(stream_options{.priority = 0, .device = 0});
  const stream_ref r = s;
  event e(event_options{.timing = true, .device = 0});
  e.record(r);
  e.sync();
  r.wait(e);
  r.wait(r);
  r.sync();
  use(r.get(), r.done(), static_cast<CUstream_st*>(r), s.device(), s.priority(), e.done(),
      e.since(e), e.get(), e.device());
}

[[maybe_unused]] void memory_and_hints(float* pointer) {
  device_buffer<float> d(1, device_options{.device = 0});
  pinned_buffer<float> p(1, pinned_options{.write_combined = true, .device = 0});
  managed_buffer<float> m(1, managed_options{.device = 0, .recipe = recipe::none});
  shared_buffer<float> s(1, shared_options{.pin = true});
  const device_view<float> v(pointer, 1, view_options{.device = 0});
  use(d.data(), d.size(), d.size_bytes(), d.empty(), d.span(), std::span<float>(d), p.device_data(),
      p.begin(), p.end(), p[0], m[0], s[0], shared_buffer<float>::open(share(s.data()), {}),
      pin_guard(pointer, 1), device_view(m), v.data(), v.size(), v.span(), v.atomics());
  use(kind_of(pointer), to_string(memory_kind::pageable), memory_kind::pinned, memory_kind::device,
      memory_kind::managed, trim());
  const pool_statistics pool = pool_stats();
  use(pool.in_use, pool.deferred, pool.cached, pool.registered, pool.staging, pool.limit,
      pool.recycled_host, pool.recycled_device);
  prefetch_to(location::host(), memory_range(pointer, 1), {});
  use(prefetch_to_async(location::device(0), m, {}), location::host().index(),
      advise(m, advice::read_mostly), advise(m, advice::preferred_location, location::host()),
      remove_advice(m, advice::accessed_by, location::host()),
      advise(m, recipe::host_writes_device_reads, 0), recipe::device_writes_host_polls,
      recipe::keep_on_host);
}

[[maybe_unused]] void devices_and_settings() {
  const device_traits& t = traits_of(0);
  use(device_count(), emulated(), t.name, t.pci_bus_id, t.numa_node, to_string(t.paradigm),
      t.managed_memory, t.direct_host_access, t.host_atomics, t.copy_engines, t.host_mapping,
      t.host_registration, t.read_only_registration, t.peers, t.gpudirect_rdma,
      t.gpudirect_storage);
  use(unified_memory::limited, unified_memory::managed_only, unified_memory::software_coherent,
      unified_memory::hardware_coherent, storage_mode::off, storage_mode::on);
  configure(config{.threads = 1,
                   .pinned_limit = 1,
                   .kernels = true,
                   .gpudirect_storage = storage_mode::automatic});
}

[[maybe_unused]] void files(const std::filesystem::path& path, const array_ref& array,
                            const progress_function& progress) {
  const load_options loading{.device = 0,
                             .names = {},
                             .direct = true,
                             .stream = {},
                             .progress = progress,
                             .type = {},
                             .convert = true,
                             .variant = "fp16"};
  const save_options saving{
      .metadata = file_metadata(), .stream = {}, .progress = progress, .every_stream = true};
  const byte_range_options range{.offset = 0, .stream = {}, .progress = progress};
  const named_arrays named{{"a", array}};
  const tensor_file f = hostlink::open(path, open_options{.direct = true, .variant = "fp16"});
  const tensor_file::omission& omitted = f.passed_over()[0];
  use(omitted.file, omitted.tensor, omitted.cause);
  use(load(path, loading).at("a"), load_array(path, loading), f.path(), f.metadata(),
      f.entries()[0].name, f.entries()[0].array, f.find("a"), f["a"]);
  load(named, path, loading);
  save(path, named, saving);
  save_array(path, array, saving);
  read_bytes(array, path, range);
  write_bytes(path, array, range);
}

[[maybe_unused]] void pipelines(std::span<float> floats, const array_ref& array,
                                const pipeline::any_body& any) {
  pipeline p(pipeline_options{.device = 0,
                              .device_budget = 1,
                              .chunk_rows = 1,
                              .halo = 0,
                              .zero_copy = true,
                              .stream = {},
                              .progress = nullptr});
  const auto body = [](chunk k, const auto&, const auto&, const auto&) {
    use(k.offset, k.size, k.halo_before, k.halo_after, k.stream);
  };
  const pipeline_report r = p.run(body, in(floats, 1), out(floats, 1), inout(floats, 1));
  const std::array operands{operand{.array = array, .use = operand_use::in}};
  use(p.submit(body, in(array), out(array), inout(array)), p.run_any(any, operands),
      p.submit_any(any, operands), operand_use::out, operand_use::inout);
  const pipeline_report::interval& i = r.timeline[0];
  use(r.seconds, r.upload_seconds, r.compute_seconds, r.download_seconds, r.rows, r.uploaded_bytes,
      r.downloaded_bytes, r.chunks, r.chunk_rows, r.depth, r.device_bytes, r.emulated,
      to_string(r.bottleneck()), r.floor_seconds(), r.overlap(), r.summary(), r.trace_json(),
      i.what, i.chunk, i.rows, i.start, i.seconds, stage::upload, stage::compute, stage::download);
  std::cout << r;
}

[[maybe_unused]] void stored_arrays(const stash& held, const array_ref& array) {
  const std::vector<stored_array> all = store(std::span(&array, 1), stash_options());
  const stored_array one(held, 0, stash_options());
  one.read(array, stream_ref());
  one.read_rows(array, 0, stream_ref());
  one.overwrite(array, stream_ref());
  use(stored_array(array, stash_options()), one.form(), one.values(), one.clone(), held.values(0),
      one.read_async(array, stream_ref()), one.read_rows_async(array, 0, stream_ref()),
      one.overwrite_async(array, stream_ref()), usage_of(all).held_bytes,
      usage_of(all).pinned_bytes, streamed_array(one));
}

[[maybe_unused]] void stable_memory(std::span<const array_ref> arrays) {
  stable_buffer memory(1, device_options());
  const std::vector<stored_array> stored = store_for_updates(arrays, stash_options());
  memory.unmap();
  memory.map();
  resume(arrays, stored, stream_ref());
  use(stable_buffer(), memory.data(), memory.size(), memory.mapped_bytes(),
      update(stored, arrays, stash_options()));
}

[[maybe_unused]] void streamers(const stash& held, const array_ref& array) {
  const array_group group{streamed_array(held, 0), streamed_array(array)};
  const streamer s({group}, {.device_budget = streamed_alignment,
                             .order = {0},
                             .keep_resident = true,
                             .device = 0,
                             .stream = {},
                             .allocator = device_allocator()});
  const group_lease lease = s.acquire(0, stream_ref());
  const residency plan = plan_residency(std::span<const std::size_t>(), 0);
  const captured_step step(s);
  use(step.acquire(0, stream_ref()), step.lease_for_launch(), step.is_current());
  const streamer_report report = s.report();
  use(lease.arrays(), s.layout().resident, plan.resident_bytes, plan.buffer_bytes,
      report.moved_bytes, report.late_fetches, report.stalled_seconds, report.limit,
      streamer_limit::unknown, streamer_limit::link, streamer_limit::compute, held == stash(held));
}

[[maybe_unused]] void row_caches(const stored_array& stored, const array_ref& array) {
  const row_cache cache(
      {cached_array{.stored = stored, .rows = 1, .keep = true}},
      {.capacity = 0, .device = 0, .stream = {}, .allocator = device_allocator()});
  cache.fetch(0, array, array, stream_ref(),
              {.keep_places = true, .count_from_end = true, .skip_out_of_range = true});
  cache.fetch_range(0, 0, array, stream_ref());
  cache.refresh();
  cache.check();
  const launch_lease lease = cache.lease_for_launch(stream_ref());
  cache.prefetch(0, array, 1, stream_ref());
  cache.join(stream_ref());
  const row_cache_report report = cache.report();
  const streamer s({{streamed_array(cache, 0)}});
  use(lease, report.wanted_bytes, report.hit_bytes, report.moved_bytes, cache.hit_rate_with(0),
      s.lend(1, stream_ref()), captured_step(s).lend(1, stream_ref()));
}

[[maybe_unused]] void spillers(std::span<const stored_array> stored, const array_ref& array) {
  const spiller by(
      {.window_bytes = 0, .least_arrays = 0, .memory = stash_memory::pinned, .device = 0});
  by.overwrite(by.spill(array, stream_ref(), nullptr), array, stream_ref(), nullptr);
  use(by.fetch(stored, stored, stream_ref(), device_allocator()));
  by.forget(stored.front());
  by.wait();
}

[[maybe_unused]] void runs(const checkpoint& saved) {
  const checkpoint_manager run("run", 3);
  run.save(0, saved, checkpoint_options(), retention::until_replaced);
  run.keep_for_good(0);
  run.require_whole(0);
  use(run.save_async(0, saved, checkpoint_options(), retention::for_good), run.steps(),
      run.latest(), run.folder_of(0), run.load(0, load_options()),
      run.load_into(saved.tensors, 0, load_options()));
}

[[maybe_unused]] void stashes(std::span<const array_ref> arrays,
                              const device_allocator& allocator) {
  const stash s(arrays, {.memory = stash_memory::automatic, .pack = true, .stream = {}});
  const restore_options options{
      .indices = std::vector<std::size_t>{0}, .stream = {}, .device = 0, .allocator = allocator};
  const restore_plan plan = s.plan_restore(arrays, options);
  s.restore(arrays, options);
  plan.run(stream_ref());
  use(s.size(), s.form(0), s.nbytes(), s.held_bytes(), s.memory(), s.restore(options),
      s.restore_async(arrays, options), plan.run_async(stream_ref()), stash_memory::pageable,
      stash_memory::pinned, stash_memory::preferably_pinned);
}

[[maybe_unused]] void saves(const named_arrays& tensors) {
  const checkpoint saved{.tensors = tensors, .state = "null"};
  const checkpoint_options options{
      .shard_size = 1, .device_budget = 0, .stream = {}, .progress = nullptr};
  const saving s = save_async("", tensors, {.shard_size = 1, .device_budget = 0});
  s.wait();
  save_checkpoint("", saved, options);
  const loaded_checkpoint loaded = load_checkpoint("", load_options());
  use(s.done(), s.wait_for({}), s.snapshot(), save_checkpoint_async("", saved, options),
      open_checkpoint("", open_options()), load_checkpoint(tensors, "", load_options()),
      loaded.tensors, loaded.state, saving());
}

[[maybe_unused]] void verifies() {
  const verification found = verify("", progress_function());
  use(found.intact, found.unchecked, found.checked_bytes, found.damaged.at(0).file,
      found.damaged.at(0).tensor, found.damaged.at(0).cause);
}

[[maybe_unused]] void errors(const file_error& e) {
  check(0, place::here());
  use(e.what(), e.code(), e.cuda_status(), e.where().file, e.where().line, e.sticky(), e.path(),
      e.cause(), e.os_error());
}

TEST(interface, error_codes_keep_their_numbers) {
  using enum errc;
  int number = 0;
  for (const errc code : {invalid_argument, no_device, out_of_device_memory, out_of_pinned_memory,
                          capturing, cuda, device_fault, process_state, out_of_range, bad_file, io,
                          overflow, unsupported, out_of_host_memory}) {
    EXPECT_EQ(static_cast<int>(code), ++number);
  }
}

}  // namespace
}  // namespace hostlink::test
