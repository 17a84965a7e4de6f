#include "core/faults.h"

namespace triton_san {

Details &Details::add_text(const char *name, const std::string &json) {
  text_.append(text_.empty() ? "\"" : ",\"").append(name).append("\":").append(json);
  return *this;
}

Details &Details::add(const char *name, i64 value) { return add_text(name, std::to_string(value)); }

Details &Details::add(const char *name, const std::vector<i64> &values) {
  std::string list = "[";
  for (i64 value : values)
    list.append(list.size() > 1 ? "," : "").append(std::to_string(value));
  return add_text(name, list + "]");
}

Details &Details::add(const char *name, const Details &object) { return add_text(name, "{" + object.text_ + "}"); }

bool Faults::has(const FaultKey &key) {
  std::lock_guard<SpinLock> guard(lock_);
  return faults_.count(key);
}

std::string Faults::take() {
  std::lock_guard<SpinLock> guard(lock_);
  std::string list = "[";
  for (auto &[key, fault] : faults_) {
    if (!fault.count)
      continue;
    Details fields;
    fields.add("site", key.site).add("origin", key.origin).add("cause", key.cause);
    fields.add("other_origin", key.other_origin).add("count", fault.count).add("program", fault.program);
    fields.add("details", fault.details);
    list.append(list.size() > 1 ? "," : "").append("{\"name\":\"").append(key.name).append("\",");
    list.append("\"lanes\":").append(fault.details.blamed()).append(",").append(fields.text()).append("}");
    fault.count = 0;
  }
  return list + "]";
}

} // namespace triton_san
