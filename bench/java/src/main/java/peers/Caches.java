package peers;

import com.alibaba.fastjson2.JSONObject;
import java.util.Arrays;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.concurrent.atomic.LongAdder;
import java.util.function.BiFunction;

/** The jobs "read" and "mix", on the nodes of any two-tier cache. */
final class Caches implements Peer {
  interface Node {
    Product get(Object key);

    void invalidate(Object key);

    void close();
  }

  private final Products products;
  private final Node[] nodes;
  private AtomicLongArray finishedWrites;

  Caches(Setup setup, BiFunction<Setup, Products, Node> open) {
    products = new Products(setup);
    nodes = new Node[setup.nodes()];
    Arrays.setAll(nodes, index -> open.apply(setup, products));
  }

  @Override
  public Figures run(JSONObject job) throws Exception {
    return job.getString("job").equals("mix") ? mix(job) : read(job);
  }

  private Figures read(JSONObject job) throws Exception {
    long[] ids = Tasks.keys(job);
    boolean text = job.getBooleanValue("text");
    Object[] keys = new Object[ids.length];
    Arrays.setAll(keys, index -> text ? "product:" + ids[index] : (Object) ids[index]);
    // Otherwise the first collections of the round would spend their time on moving these keys.
    System.gc();
    Node node = nodes[0];
    Tasks.Step read = index -> Product.require(node.get(keys[index]), ids[index]);
    return new Figures(Tasks.onThreads(job.getIntValue("tasks"), ids.length, read), 0);
  }

  private Figures mix(JSONObject job) throws Exception {
    if (finishedWrites == null) {
      finishedWrites = new AtomicLongArray(job.getIntValue("rows"));
    }
    long[] steps = Tasks.keys(job);
    var stale = new LongAdder();
    Tasks.Step step =
        index -> {
          Node node = nodes[(int) (steps[index] & 1)];
          long id = steps[index] >> 2;
          if ((steps[index] & 2) != 0) {
            products.restock(id);
            node.invalidate(id);
            finishedWrites.incrementAndGet((int) id);
          } else if (finishedWrites.get((int) id) > Product.require(node.get(id), id).stock) {
            stale.increment();
          }
        };
    return new Figures(Tasks.onThreads(job.getIntValue("tasks"), steps.length, step), stale.sum());
  }

  @Override
  public void close() {
    Arrays.stream(nodes).forEach(Node::close);
    products.close();
  }
}
