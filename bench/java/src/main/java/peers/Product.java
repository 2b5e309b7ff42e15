package peers;

import com.alibaba.fastjson2.annotation.JSONField;

/** A row. It is a public class with fields because serializers are fastest on those. */
public final class Product {
  public long id;
  public String name;
  public String description;

  @JSONField(name = "brand_id")
  public int brandId;

  public long price;
  public long stock;
  public String picture;

  static Product require(Product product, long id) {
    if (product == null || product.id != id) {
      throw new IllegalStateException("product " + id + " is missing");
    }
    return product;
  }
}
