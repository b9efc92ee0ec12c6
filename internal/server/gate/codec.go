package gate

import (
	"bytes"
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Two bytes on the wire can become a message of hundreds of bytes in memory. These codecs estimate that
// cost before they decode, and refuse a message that would expand too far.

// These are rough costs of decoding, in bytes.
const (
	valueCost    = 16
	fieldCost    = 8
	objectCost   = 256 // in JSON, where the type is not known beforehand
	maxDecoded   = 256 << 20
	maxExpansion = 32
)

func decodedLimit(wireBytes int64) int64 { return min(1<<20+maxExpansion*wireBytes, maxDecoded) }

func checkCost(data []byte, cost int64) error {
	if limit := decodedLimit(int64(len(data))); cost > limit {
		return fmt.Errorf("a message of %d bytes has too many parts: it would take more than %d MiB once decoded", len(data), limit>>20)
	}
	return nil
}

type protoCodec struct{}

func (protoCodec) Name() string { return "proto" }

func (protoCodec) Marshal(message any) ([]byte, error) { return proto.Marshal(message.(proto.Message)) }

func (protoCodec) MarshalAppend(buffer []byte, message any) ([]byte, error) {
	return proto.MarshalOptions{}.MarshalAppend(buffer, message.(proto.Message))
}

func (protoCodec) Unmarshal(data []byte, into any) error {
	message := into.(proto.Message)
	if err := checkCost(data, protoCost(data, message.ProtoReflect().Descriptor())); err != nil {
		return err
	}
	return proto.Unmarshal(data, message)
}

// protoCost estimates the memory that data takes once decoded. It stops at the first fault, as decoding
// will. No request's type contains itself, so the recursion is shallow.
func protoCost(data []byte, message protoreflect.MessageDescriptor) int64 {
	fields := message.Fields()
	cost := int64(2*valueCost + fieldCost*fields.Len())
	for len(data) > 0 {
		number, kind, size := protowire.ConsumeField(data)
		if size < 0 {
			break
		}
		field := fields.ByNumber(number)
		_, _, tagSize := protowire.ConsumeTag(data)
		value, _ := protowire.ConsumeBytes(data[tagSize:size])
		switch {
		case field == nil || kind != protowire.BytesType:
			cost += int64(size + fieldCost)
		case field.Message() != nil:
			cost += protoCost(value, field.Message())
		case field.Kind() == protoreflect.StringKind || field.Kind() == protoreflect.BytesKind:
			cost += int64(len(value) + valueCost)
		default: // packed numbers
			cost += int64(len(value) * fieldCost)
		}
		data = data[size:]
	}
	return cost
}

// jsonCodec is named after the content type that it serves.
type jsonCodec string

func (c jsonCodec) Name() string { return string(c) }

func (jsonCodec) Marshal(message any) ([]byte, error) {
	if text, err := protojson.Marshal(message.(proto.Message)); err == nil {
		return text, nil
	}
	return protojson.Marshal(asUTF8(message.(proto.Message)))
}

func (jsonCodec) Unmarshal(data []byte, into any) error {
	cost := len(data) + objectCost*bytes.Count(data, []byte("{")) + valueCost*bytes.Count(data, []byte(","))
	if err := checkCost(data, int64(cost)); err != nil {
		return err
	}
	return protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, into.(proto.Message))
}

// asUTF8 returns a copy in which U+FFFD stands for the bytes that JSON cannot carry.
// Without it, one user's Latin-1 argument would fail a list for everybody.
func asUTF8(message proto.Message) proto.Message {
	message = proto.Clone(message)
	mend(protoreflect.ValueOfMessage(message.ProtoReflect()))
	return message
}

func mend(value protoreflect.Value) protoreflect.Value {
	switch v := value.Interface().(type) {
	case string:
		return protoreflect.ValueOfString(strings.ToValidUTF8(v, "\ufffd"))
	case protoreflect.Message:
		for field, inner := range v.Range {
			v.Set(field, mend(inner))
		}
	case protoreflect.List:
		for i := range v.Len() {
			v.Set(i, mend(v.Get(i)))
		}
	case protoreflect.Map:
		var keys []protoreflect.MapKey
		for key := range v.Range {
			keys = append(keys, key)
		}
		for _, key := range keys {
			entry := v.Get(key)
			v.Clear(key)
			v.Set(mend(key.Value()).MapKey(), mend(entry))
		}
	}
	return value
}
