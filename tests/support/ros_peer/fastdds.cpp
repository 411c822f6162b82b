// Fast DDS as a C library that carries bytes, set up as rmw_fastrtps does under ROS_LOCALHOST_ONLY.

#include <cstring>
#include <map>
#include <string>

#include <fastdds/dds/domain/DomainParticipant.hpp>
#include <fastdds/dds/domain/DomainParticipantFactory.hpp>
#include <fastdds/dds/publisher/DataWriter.hpp>
#include <fastdds/dds/publisher/Publisher.hpp>
#include <fastdds/dds/subscriber/DataReader.hpp>
#include <fastdds/dds/subscriber/DataReaderListener.hpp>
#include <fastdds/dds/subscriber/SampleInfo.hpp>
#include <fastdds/dds/subscriber/Subscriber.hpp>
#include <fastdds/rtps/transport/UDPv4TransportDescriptor.h>

using namespace eprosima::fastdds::dds;
namespace rtps = eprosima::fastrtps::rtps;

using Receive = void (*)(const char* data, size_t size, const void* identity, size_t identity_size);

namespace {

DomainParticipant* participant;
Publisher* publisher;
Subscriber* subscriber;
std::map<std::string, Topic*> topics;

std::string& bytes(void* sample) { return *static_cast<std::string*>(sample); }

struct Bytes : TopicDataType {
  explicit Bytes(const char* name) {
    setName(name);
    m_typeSize = 64;
    m_isGetKeyDefined = false;
    auto_fill_type_object(false);
    auto_fill_type_information(false);
  }
  bool serialize(void* sample, rtps::SerializedPayload_t* payload) override {
    payload->length = bytes(sample).size();
    payload->encapsulation = CDR_LE;
    std::memcpy(payload->data, bytes(sample).data(), payload->length);
    return true;
  }
  bool deserialize(rtps::SerializedPayload_t* payload, void* sample) override {
    bytes(sample).assign(reinterpret_cast<char*>(payload->data), payload->length);
    return true;
  }
  std::function<uint32_t()> getSerializedSizeProvider(void* sample) override {
    return [sample] { return bytes(sample).size(); };
  }
  void* createData() override { return new std::string; }
  void deleteData(void* sample) override { delete &bytes(sample); }
  bool getKey(void*, rtps::InstanceHandle_t*, bool) override { return false; }
};

struct Listener : DataReaderListener {
  Receive receive;
  explicit Listener(Receive receive) : receive(receive) {}
  void on_data_available(DataReader* reader) override {
    std::string sample;
    SampleInfo info;
    while (reader->take_next_sample(&sample, &info) == ReturnCode_t::RETCODE_OK) {
      if (info.valid_data) {
        receive(sample.data(), sample.size(), &info.sample_identity, sizeof info.sample_identity);
      }
    }
  }
};

Topic* topic_of(const char* name, const char* type) {
  if (participant->find_type(type).empty()) {
    participant->register_type(TypeSupport(new Bytes(type)));
  }
  if (!topics.count(name)) {
    topics[name] = participant->create_topic(name, type, TOPIC_QOS_DEFAULT);
  }
  return topics[name];
}

template <class Qos>
Qos qos_of(bool is_reliable, bool is_latched) {
  Qos qos;
  qos.reliability().kind = is_reliable ? RELIABLE_RELIABILITY_QOS : BEST_EFFORT_RELIABILITY_QOS;
  qos.durability().kind = is_latched ? TRANSIENT_LOCAL_DURABILITY_QOS : VOLATILE_DURABILITY_QOS;
  qos.history().depth = 10;
  qos.endpoint().history_memory_policy = rtps::PREALLOCATED_WITH_REALLOC_MEMORY_MODE;
  qos.data_sharing().off();
  return qos;
}

}  // namespace

extern "C" {

void join(int domain) {
  auto loopback = std::make_shared<eprosima::fastdds::rtps::UDPv4TransportDescriptor>();
  loopback->interfaceWhiteList.emplace_back("127.0.0.1");
  DomainParticipantQos qos;
  qos.transport().use_builtin_transports = false;
  qos.transport().user_transports.push_back(loopback);
  qos.wire_protocol().builtin.readerHistoryMemoryPolicy = rtps::PREALLOCATED_WITH_REALLOC_MEMORY_MODE;
  qos.wire_protocol().builtin.writerHistoryMemoryPolicy = rtps::PREALLOCATED_WITH_REALLOC_MEMORY_MODE;
  participant = DomainParticipantFactory::get_instance()->create_participant(domain, qos);
  publisher = participant->create_publisher(PUBLISHER_QOS_DEFAULT);
  subscriber = participant->create_subscriber(SUBSCRIBER_QOS_DEFAULT);
}

DataWriter* make_writer(const char* name, const char* type, bool is_reliable, bool is_latched) {
  auto qos = qos_of<DataWriterQos>(is_reliable, is_latched);
  return publisher->create_datawriter(topic_of(name, type), qos);
}

DataReader* make_reader(const char* name, const char* type, bool is_reliable, Receive receive) {
  auto qos = qos_of<DataReaderQos>(is_reliable, false);
  return subscriber->create_datareader(topic_of(name, type), qos, new Listener(receive));
}

// A reply has the identity of its request.
void send_bytes(DataWriter* writer, const char* data, size_t size, const void* identity) {
  std::string sample(data, size);
  rtps::WriteParams parameters;
  if (identity) {
    parameters.related_sample_identity(*static_cast<const rtps::SampleIdentity*>(identity));
  }
  writer->write(&sample, parameters);
}

void remove_writer(DataWriter* writer) { publisher->delete_datawriter(writer); }

void remove_reader(DataReader* reader) { subscriber->delete_datareader(reader); }
}
