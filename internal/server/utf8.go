package server

import (
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// asUTF8 returns a copy in which U+FFFD stands for the bytes that JSON cannot carry.
// Without it, one user's Latin-1 argument would fail a list for everybody.
func asUTF8(message proto.Message) proto.Message {
	message = proto.Clone(message)
	mendMessage(message.ProtoReflect())
	return message
}

func mendMessage(message protoreflect.Message) {
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		message.Set(field, mend(value))
		return true
	})
}

func mend(value protoreflect.Value) protoreflect.Value {
	switch v := value.Interface().(type) {
	case string:
		return protoreflect.ValueOfString(strings.ToValidUTF8(v, "\ufffd"))
	case protoreflect.Message:
		mendMessage(v)
	case protoreflect.List:
		for i := range v.Len() {
			v.Set(i, mend(v.Get(i)))
		}
	case protoreflect.Map:
		var keys []protoreflect.MapKey
		v.Range(func(key protoreflect.MapKey, _ protoreflect.Value) bool {
			keys = append(keys, key)
			return true
		})
		for _, key := range keys {
			entry := v.Get(key)
			v.Clear(key)
			v.Set(mend(key.Value()).MapKey(), mend(entry))
		}
	}
	return value
}
