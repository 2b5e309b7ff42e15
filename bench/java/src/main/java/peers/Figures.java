package peers;

/** The answer to a job: how long it took, and whatever it counts. */
public record Figures(double seconds, long count) {
  static double secondsSince(long began) {
    return (System.nanoTime() - began) / 1e9;
  }
}
