"""The same outbox rows under each of Confluent's serialisers, with schemas laid out as its converters do."""

import datetime
import json
from base64 import b64encode
from decimal import Decimal
from functools import cache

from confluent_kafka import Producer
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, timestamp_pb2, wrappers_pb2
from google.type import date_pb2

CONNECT = "org.apache.kafka.connect.data."
VARIABLE = "io.debezium.data.VariableScaleDecimal"
TOTAL = Decimal("-12345678901234567890.10")
TOTAL_BYTES = (-1234567890123456789010).to_bytes(9, "big", signed=True)
RATE = {"scale": 20, "value": (12345678901234567891).to_bytes(9, "big", signed=True)}
DUE = datetime.date(2026, 1, 2)
PAID_MS = 1767323045678


def text(data):
    return None if data is None else b64encode(data).decode()


def event_id(number):
    return f"00000000-0000-4000-8000-{number:012}"


def row(number):
    """As Kafka's JsonConverter writes it."""
    key = f"key-{number % 5}"
    rate = {**RATE, "value": text(RATE["value"])}
    plain = {"id": event_id(number), "aggregateid": key, "n": number, "key": key}
    return {**plain, "total": text(TOTAL_BYTES), "rate": rate, "due": 20455, "paid": PAID_MS}


def refer(client, kind, name, schema, references=()):
    client.register_schema(name, Schema(json.dumps(schema), kind, list(references)))
    return SchemaReference(name, name, 1)


def avro(client, conf):
    def record(name, **fields):
        return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in fields.items()]}

    rate = refer(client, "AVRO", VARIABLE, record(VARIABLE, scale="int", value="bytes"))
    columns = record(
        "shop.outbox.Value",
        id={"type": "string", "connect.name": "io.debezium.data.Uuid"},
        aggregateid="string",
        n="long",
        key="string",
        total={"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 2},
        rate=["null", VARIABLE],
        due={"type": "int", "logicalType": "date"},
        paid={"type": "long", "connect.name": "io.debezium.time.Timestamp"},
    )
    value = refer(client, "AVRO", "shop.outbox.Value", columns, [rate])
    side = ["null", "shop.outbox.Value"]
    envelope = record("shop.outbox.Envelope", before=side, after=side, op="string")
    change = AvroSerializer(client, Schema(json.dumps(envelope), "AVRO", [value]), conf=conf)

    def write_change(number, context):
        after = {**row(number), "total": TOTAL, "rate": RATE, "due": DUE}
        return change({"before": None, "after": after, "op": "c"}, context)

    return AvroSerializer(client, '["null", "string"]', conf=conf), write_change


def json_schema(client, conf):
    def struct(title, **properties):
        return {"type": "object", "title": title, "properties": properties}

    def nullable(name):
        return {"oneOf": [{"type": "null"}, {"$ref": name}]}

    binary = {"type": "string", "connect.type": "bytes"}
    rate = refer(client, "JSON", "rate.json", struct(VARIABLE, scale={"type": "integer"}, value=binary))
    columns = struct(
        "shop.outbox.Value",
        total={**binary, "title": CONNECT + "Decimal", "connect.parameters": {"scale": "2"}},
        rate=nullable("rate.json"),
        due={"type": "integer", "title": "io.debezium.time.Date"},
        paid={"type": "integer", "title": CONNECT + "Timestamp"},
    )
    value = refer(client, "JSON", "value.json", columns, [rate])
    envelope = struct("shop.outbox.Envelope", before=nullable("value.json"), after=nullable("value.json"))
    change = JSONSerializer(Schema(json.dumps(envelope), "JSON", [value]), client, conf=conf)
    string = JSONSerializer('{"type": "string", "title": "text"}', client, conf=conf)
    return string, lambda number, context: change({"before": None, "after": row(number), "op": "c"}, context)


@cache
def envelope_class():
    def add(name, imports, **messages):
        file = descriptor_pb2.FileDescriptorProto(
            name=name, package="shop", syntax="proto3", dependency=imports
        )
        for message, fields in messages.items():
            described = file.message_type.add(name=message)
            for number, (field, kind) in enumerate(fields.items(), 1):
                of = {"type": "TYPE_MESSAGE", "type_name": kind} if "." in kind else {"type": f"TYPE_{kind}"}
                described.field.add(name=field, number=number, label="LABEL_OPTIONAL", **of)
        return descriptor_pool.Default().AddSerializedFile(file.SerializeToString())

    add("shop/rate.proto", [], VariableScaleDecimal={"scale": "INT32", "value": "BYTES"})
    built_in = [module.DESCRIPTOR.name for module in (decimal_pb2, date_pb2, timestamp_pb2)]
    columns = {"id": "STRING", "aggregateid": "STRING", "n": "INT64", "key": "STRING"}
    columns |= {"total": ".confluent.type.Decimal", "rate": ".shop.VariableScaleDecimal"}
    columns |= {"due": ".google.type.Date", "paid": ".google.protobuf.Timestamp"}
    add("shop/value.proto", ["shop/rate.proto", *built_in], Value=columns)
    # It is the second message, so that its index matters.
    envelope = {"before": ".shop.Value", "after": ".shop.Value", "op": "STRING"}
    file = add("shop/envelope.proto", ["shop/value.proto"], Decoy={"id": "STRING"}, Envelope=envelope)
    return message_factory.GetMessageClass(file.message_types_by_name["Envelope"])


def protobuf(client, conf):
    change = ProtobufSerializer(envelope_class(), client, conf)
    string = ProtobufSerializer(wrappers_pb2.StringValue, client, conf)

    def write_change(number, context):
        after = {**row(number), "total": {"value": TOTAL_BYTES, "precision": 30, "scale": 2}, "rate": RATE}
        after["due"] = {"year": DUE.year, "month": DUE.month, "day": DUE.day}
        after["paid"] = {"seconds": PAID_MS // 1000, "nanos": PAID_MS % 1000 * 10**6}
        return change(envelope_class()(after=after, op="c"), context)

    return lambda value, context: string(wrappers_pb2.StringValue(value=value), context), write_change


def plain_json(_client, _conf):
    def write(value, _context):
        return json.dumps(value).encode()

    return write, lambda number, _: write({"before": None, "after": row(number), "op": "c"}, None)


def write(url, converter, numbers, topic, routed=False, in_header=False, brokers=None):
    """Returns the records as lines of a file, and with `brokers` sends them to Kafka."""
    conf = {"schema.id.serializer": header_schema_id_serializer} if in_header else {}
    conf["subject.name.strategy"] = lambda context, _: f"{context.topic}-{context.field}"
    converters = {"avro": avro, "protobuf": protobuf, "json_schema": json_schema, "json": plain_json}
    string, change = converters[converter](SchemaRegistryClient({"url": url}), conf)
    producer, lines = brokers and Producer({"bootstrap.servers": brokers, "partitioner": "murmur2"}), ""
    for number in numbers:
        headers, name = [("id", event_id(number).encode())] if routed else [], row(number)["key"]
        key = string(name, SerializationContext(topic, MessageField.KEY, headers))
        context = SerializationContext(topic, MessageField.VALUE, headers)
        value = string(json.dumps({"n": number, "key": name}), context) if routed else change(number, context)
        if brokers:
            producer.produce(topic, value, key, headers=headers)
        encoded = {"key_base64": text(key), "value_base64": text(value)}
        lines += json.dumps({"topic": topic, "headers_base64": [(n, text(v)) for n, v in headers], **encoded})
        lines += "\n"
    assert not brokers or producer.flush(60) == 0
    return lines
