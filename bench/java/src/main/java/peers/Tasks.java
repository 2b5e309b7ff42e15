package peers;

import com.alibaba.fastjson2.JSONObject;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.function.BiConsumer;
import java.util.function.IntFunction;

/** Shares steps among tasks, each of which does one at a time, and gives the seconds taken. */
final class Tasks {
  private static final ExecutorService THREADS = Executors.newCachedThreadPool();

  interface Step {
    void run(int index) throws Exception;
  }

  private Tasks() {}

  static long[] keys(JSONObject job) throws IOException {
    var file = ByteBuffer.wrap(Files.readAllBytes(Path.of(job.getString("keys")))).asLongBuffer();
    long[] keys = new long[file.remaining()];
    file.get(keys);
    return keys;
  }

  /** A thread for each task, for libraries whose calls block. */
  static double onThreads(int tasks, int steps, Step step) {
    return share(
        tasks,
        steps,
        (range, done) -> THREADS.execute(() -> loop(range.first(), range.end(), step, done)));
  }

  /** No threads: the end of one step starts the next. */
  static double chained(int tasks, int steps, IntFunction<CompletionStage<?>> step) {
    return share(tasks, steps, (range, done) -> chain(range.first(), range.end(), step, done));
  }

  private record Range(int first, int end) {}

  private static double share(
      int tasks, long steps, BiConsumer<Range, CompletableFuture<Void>> start) {
    var running = new ArrayList<CompletableFuture<Void>>();
    long began = System.nanoTime();
    for (int task = 0; task < tasks; task++) {
      var range = new Range((int) (steps * task / tasks), (int) (steps * (task + 1) / tasks));
      running.add(new CompletableFuture<>());
      start.accept(range, running.get(task));
    }
    running.forEach(CompletableFuture::join);
    return Figures.secondsSince(began);
  }

  private static void loop(int first, int end, Step step, CompletableFuture<Void> done) {
    try {
      for (int index = first; index < end; index++) {
        step.run(index);
      }
      done.complete(null);
    } catch (Throwable failure) {
      done.completeExceptionally(failure);
    }
  }

  private static void chain(
      int index, int end, IntFunction<CompletionStage<?>> step, CompletableFuture<Void> done) {
    if (index == end) {
      done.complete(null);
      return;
    }
    step.apply(index)
        .thenRun(() -> chain(index + 1, end, step, done))
        .exceptionally(
            failure -> {
              done.completeExceptionally(failure);
              return null;
            });
  }
}
