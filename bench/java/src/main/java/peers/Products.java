package peers;

import com.zaxxer.hikari.HikariDataSource;
import java.sql.SQLException;
import java.util.Map;

/** The table, behind as many connections as Forebay's default, with statements kept prepared. */
final class Products {
  private final HikariDataSource pool = new HikariDataSource();

  Products(Setup setup) {
    String url = "jdbc:mariadb://%s:%d/%s?user=root&useServerPrepStmts=true";
    pool.setJdbcUrl(url.formatted(Setup.HOST, setup.mysql(), setup.database()));
    pool.setMaximumPoolSize(16);
    try {
      pool.getConnection().close();
      while (pool.getHikariPoolMXBean().getTotalConnections() < pool.getMaximumPoolSize()) {
        Thread.sleep(10);
      }
    } catch (SQLException | InterruptedException failure) {
      throw new IllegalStateException(failure);
    }
  }

  /** The key is an id, or the text "product:" and an id. */
  Product select(Object key) {
    long id = key instanceof String text ? Long.parseLong(text.split(":")[1]) : (Long) key;
    try (var connection = pool.getConnection();
        var select = connection.prepareStatement("SELECT * FROM product WHERE id = ?")) {
      select.setLong(1, id);
      var row = select.executeQuery();
      row.next();
      var product = new Product();
      product.id = row.getLong(1);
      product.name = row.getString(2);
      product.description = row.getString(3);
      product.brandId = row.getInt(4);
      product.price = row.getLong(5);
      product.stock = row.getLong(6);
      product.picture = row.getString(7);
      return product;
    } catch (SQLException failure) {
      throw new IllegalStateException(failure);
    }
  }

  void restock(long id) throws SQLException {
    String sql = "UPDATE product SET stock = stock + 1 WHERE id = ?";
    try (var connection = pool.getConnection();
        var update = connection.prepareStatement(sql)) {
      update.setLong(1, id);
      update.executeUpdate();
    }
  }

  /** One batch in one transaction. */
  void setStocks(Map<Long, Long> stocks) {
    try (var connection = pool.getConnection();
        var update = connection.prepareStatement("UPDATE product SET stock = ? WHERE id = ?")) {
      connection.setAutoCommit(false);
      for (var stock : stocks.entrySet()) {
        update.setLong(1, stock.getValue());
        update.setLong(2, stock.getKey());
        update.addBatch();
      }
      update.executeBatch();
      connection.commit();
    } catch (SQLException failure) {
      throw new IllegalStateException(failure);
    }
  }

  void close() {
    pool.close();
  }
}
