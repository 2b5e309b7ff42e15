package peers;

import com.alibaba.fastjson2.JSONObject;

/** The clients of one library, connected. */
interface Peer {
  Figures run(JSONObject job) throws Exception;

  void close();
}
