// quic_client ADDRESS CAFILE: an MQTT 3.1.1 client made of quic-go and Paho's packets. On each of several streams at
// once it subscribes, publishes to itself, and checks what returns there. Then it prints the number of deliveries.
package main

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/eclipse/paho.mqtt.golang/packets"
	"github.com/lucas-clemente/quic-go"
)

var sizes = []int{0, 100, 20_000, 1_500_000}

const dataStreams = 3

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func send(stream io.Writer, packet packets.ControlPacket) {
	must(0, packet.Write(stream))
}

// Returns the number of deliveries.
func exchange(stream io.ReadWriter, number int) int {
	topic, id := fmt.Sprint("go/", number), uint16(100*number+1)
	subscribe := packets.NewControlPacket(packets.Subscribe).(*packets.SubscribePacket)
	subscribe.MessageID, subscribe.Topics, subscribe.Qoss = id, []string{topic}, []byte{1}
	send(stream, subscribe)
	_ = must(packets.ReadPacket(stream)).(*packets.SubackPacket)
	deliveries := 0
	for _, size := range sizes {
		id++
		publish := packets.NewControlPacket(packets.Publish).(*packets.PublishPacket)
		publish.Qos, publish.MessageID, publish.TopicName = 1, id, topic
		publish.Payload = bytes.Repeat([]byte{byte(id)}, size)
		send(stream, publish)
		for answers := 0; answers < 2; answers++ {
			packet := must(packets.ReadPacket(stream))
			if message, ok := packet.(*packets.PublishPacket); ok {
				if message.TopicName != topic || !bytes.Equal(message.Payload, publish.Payload) {
					log.Fatalf("stream %d got a wrong message on %s", number, message.TopicName)
				}
				ack := packets.NewControlPacket(packets.Puback).(*packets.PubackPacket)
				ack.MessageID = message.MessageID
				send(stream, ack)
				deliveries++
			} else if packet.(*packets.PubackPacket).MessageID != id {
				log.Fatalf("stream %d got another's PUBACK", number)
			}
		}
	}
	return deliveries
}

func main() {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(os.Args[2])))
	connection := must(quic.DialAddr(os.Args[1], &tls.Config{RootCAs: roots, NextProtos: []string{"mqtt"}}, nil))
	control := must(connection.OpenStream())
	connect := packets.NewControlPacket(packets.Connect).(*packets.ConnectPacket)
	connect.ProtocolName, connect.ProtocolVersion, connect.CleanSession, connect.ClientIdentifier = "MQTT", 4, true, "go"
	send(control, connect)
	if code := must(packets.ReadPacket(control)).(*packets.ConnackPacket).ReturnCode; code != 0 {
		log.Fatal("refused with code ", code)
	}
	deliveries := exchange(control, 0)
	counts := make(chan int)
	for number := 1; number <= dataStreams; number++ {
		go func(number int) { counts <- exchange(must(connection.OpenStream()), number) }(number)
	}
	for number := 1; number <= dataStreams; number++ {
		deliveries += <-counts
	}
	send(control, packets.NewControlPacket(packets.Disconnect))
	<-connection.Context().Done()
	fmt.Println(deliveries)
}
